import base64
import copy
import html
import re

import numpy as np
import pytest
from support.browser import find_chromium, run_chromium
from support.reports import make_report_inputs

from keras_risan import plots
from keras_risan.reporting.charts import plot_cost_curve
from keras_risan.reporting.html import render_evaluation_report
from keras_risan.reporting.summary import format_percent, format_summary
from keras_risan.selection.policy import compute_row_costs

COSTS = {"miss": 500, "false-alarm": 20, "review": 5}
SCRIPT = "<script>document.title='executed'</script>"
HISTORY = [
    {
        "loss": 1 / epoch,
        "validation_loss": 2 / epoch,
        "mean_abs_f": epoch,
        "mean_rho": 0.5,
        "coverage": 0.8,
        "selective_risk": None if epoch == 1 else 0.1,
        "learning_rate": 0.01,
    }
    for epoch in (1, 2, 3)
]


def read_table(page, first_heading):
    """Return the cell texts of the table whose first column has this heading."""
    table = re.search(rf"<tr><th>{first_heading}.*?</table>", page, re.DOTALL)[0]
    rows = [re.findall(r"<td.*?>(.*?)</td>", row, re.DOTALL) for row in table.split("<tr")[2:]]
    return [[html.unescape(re.sub("<.*?>", "", cell)).strip() for cell in row] for row in rows]


def read_chart(page, alt_text):
    encoded = re.search(rf'alt="{re.escape(alt_text)}[^"]*" src="data:[^,]*,([^"]*)"', page)[1]
    return base64.b64decode(encoded).decode()


@pytest.fixture(scope="module")
def report():
    inputs = make_report_inputs(d=0.1)
    inputs.config["warnings"] = ["Warning: 'refund' may leak the label. Set `columns`."]
    inputs.metrics["history"] = HISTORY
    inputs.metrics["predictor"] = {"members": [{"kind": "trees", "weight": 0.625}]}
    return inputs, inputs.render()


@pytest.fixture(scope="module")
def cost_report():
    inputs = make_report_inputs(costs=COSTS, positive="yes")
    return inputs, inputs.render()


@pytest.fixture(scope="module")
def hostile_page():
    inputs = make_report_inputs((SCRIPT, "=a|$x^$\x1b[31m"), "<img src=x onerror=alert(1)>")
    inputs.config |= {"name": SCRIPT + "\udcff", "warnings": [f"Warning: `{SCRIPT}`"]}
    return inputs.render()


def make_evaluation(inputs):
    evaluation = copy.deepcopy(inputs.metrics["test"]) | {
        "selective_risk": 0.25,
        "labeled_count": 800,
    }
    group = evaluation["worse_subgroups"][0] | {"column": None}
    counts = {"decision_count": 2000, "answered_count": 1250, "abstained_count": 750}
    drift = {"bins": ["low", "high"], "reference": [0.5, 0.5], "current": [0.1, 0.9]}
    return evaluation | {
        "review": counts | {"labeled_answered_count": 50, "labeled_abstained_count": 750},
        "by": {"column": "site", "groups": [group]},
        "drift": [
            {"column": "signal", "psi": 0.879, "is_drifted": True, **drift},
            {"column": "noise", "psi": 0.004, "is_drifted": False, **drift},
        ],
    }


def test_warning_precedes_every_figure(report):
    page = report[1]
    assert page.index("may leak the label. Set <code>columns</code>") < page.index(
        "The model answers"
    )


def test_class_table_has_the_test_counts(report):
    inputs, page = report
    for label, row in enumerate(read_table(page, "True class")):
        is_answered = ~inputs.decisions.abstain & (inputs.y == label)
        correct_count = (inputs.decisions.guess[is_answered] == label).sum()
        assert row[1:3] == [f"{(inputs.y == label).sum():,}", f"{correct_count:,}"]


def test_worse_subgroup_has_a_table_row(report):
    assert [row[0] for row in read_table(report[1], "Subgroup")] == ["site: east"]


def test_reason_counts_add_up_to_the_abstentions(report):
    inputs, page = report
    counts = [int(row[2].split()[0].replace(",", "")) for row in read_table(page, "Reason")]
    assert sum(counts) == inputs.decisions.abstain.sum()


def test_training_curves_show_the_band_coverage_and_risk(report):
    assert "mean \u03c1" in read_chart(report[1], "Mean |f|")
    assert "Selective risk" in read_chart(report[1], "Coverage and selective risk")
    assert "validation" in read_chart(report[1], "Loss")


def test_member_weights_are_listed(report):
    assert read_table(report[1], "Member") == [["trees", "0.62"]]


def test_model_without_training_has_no_training_sections(cost_report):
    assert "Training curves" not in cost_report[1]
    assert "Ensemble members" not in cost_report[1]


def test_cost_report_never_mentions_d(cost_report):
    assert not re.search(r"\bd =|[Cc]ost d\b", cost_report[1])
    assert [row[0] for row in read_table(cost_report[1], "Review cost")][2:5] == ["2.5", "5", "10"]


def test_cost_report_has_one_error_at_full_coverage(cost_report):
    inputs, page = cost_report
    error = format_percent(np.mean(inputs.decisions.guess != inputs.y))
    assert read_table(page, "Requested coverage")[0][:3] == ["100.0%", "100.0%", error]
    assert f"Without abstention<strong>{error}</strong>" in page


def test_cost_curve_runs_between_both_baselines_through_the_operating_point(cost_report):
    inputs, metrics = cost_report[0], cost_report[0].metrics
    costs = compute_row_costs(inputs.decisions, inputs.y, metrics["policy"]["cost_matrix"])
    ax = plot_cost_curve(costs, inputs.decisions, 5, plots.create_figure()[1][0, 0])
    test = metrics["test"]
    actual = np.interp([0, test["coverage"], 1], *ax.lines[0].get_data())
    np.testing.assert_allclose(actual, [5, test["cost_risk"], test["always_answer"]], rtol=0.05)


def test_subgroup_guarantee_has_a_row_per_subgroup():
    rows = read_table(make_report_inputs(max_error=0.03, per="site").render(), "site")
    assert {row[0]: row[2] for row in rows} == {"north": "yes", "south": "yes", "east": "no"}


def test_user_text_is_escaped(hostile_page):
    assert not re.search("<script|<img src=x|\x1b", hostile_page)
    assert "&lt;img src=x onerror=alert(1)&gt; = " in hostile_page
    assert "\\udcff" in hostile_page


def test_evaluation_shows_new_figures_beside_the_original_ones(report):
    inputs = report[0]
    page = render_evaluation_report(
        inputs.config, inputs.metrics, make_evaluation(inputs), "may.csv"
    )
    _, new, original = read_table(page, "Metric")[2]
    assert new.startswith("25.0%")
    assert original.startswith(f"{inputs.metrics['test']['selective_risk']:.1%}")
    assert read_table(page, "Decision")[0] == ["Answered", "1,250", "50", "4.0%"]
    assert read_table(page, "site")[0][0] == "east (worse)"
    assert read_table(page, "Column") == [["signal", "0.879", "yes"], ["noise", "0.004", "no"]]
    assert "<h3>signal</h3>" in page
    assert "<h3>noise</h3>" not in page


def test_broken_guarantee_is_an_alert():
    inputs = make_report_inputs(max_error=0.1)
    evaluation = copy.deepcopy(inputs.metrics["test"])
    assert 'role="alert"' not in render_evaluation_report(inputs.config, inputs.metrics, evaluation)
    evaluation["guarantee"]["verdict"] = "broken"
    assert 'role="alert"' in render_evaluation_report(inputs.config, inputs.metrics, evaluation)


@pytest.mark.skipif(not find_chromium(), reason="chromium is not on PATH")
def test_pages_render_in_chromium(report, cost_report, hostile_page, tmp_path):
    inputs = report[0]
    evaluation_page = render_evaluation_report(
        inputs.config, inputs.metrics, make_evaluation(inputs)
    )
    pages = [report[1], cost_report[1], hostile_page, evaluation_page]
    # Frames of a phone's width, inspected by the host page, so that one browser start serves all.
    frames = [f'<iframe width="400" srcdoc="{html.escape(page)}"></iframe>' for page in pages]
    inspection = """<script>onload = () => document.body.textContent = [...Array(frames.length).keys()]
        .map(index => frames[index].document).map(page => [
            page.title == "executed",
            [...page.images].filter(image => !image.naturalWidth).length,
            page.documentElement.scrollWidth > page.documentElement.clientWidth,
            page.querySelector(".outcome").innerText,
        ].join("|")).join("\\n")</script>"""
    host = tmp_path / "host.html"
    host.write_text("<meta charset=utf-8>" + inspection + "".join(frames), encoding="utf-8")
    results = re.findall(r"(\w+\|\d+\|\w+)\|(The model[^<\n]*)", run_chromium(host, "--dump-dom"))
    # No script ran, every chart decoded, and nothing overflows horizontally.
    assert [state for state, _ in results] == ["false|0|false"] * len(pages)
    assert results[0][1] == format_summary(inputs.metrics["test"], inputs.metrics["policy"])[0]


def test_page_references_nothing_outside_itself(report):
    assert all(url.startswith("data:") for url in re.findall('(?:src|href)="(.*?)"', report[1]))
