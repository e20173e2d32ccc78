import subprocess
import sys

import pytest
from support.reports import make_report_inputs

from keras_risan.reporting.summary import (
    describe_goal,
    format_number,
    format_percent,
    format_summary,
)
from keras_risan.selection.operating_point import OperatingPoint

COSTS = {"miss": 500, "false-alarm": 20, "review": 5}


def summarize(metrics, warnings=()):
    lines = format_summary(metrics["test"], metrics["policy"], metrics["break_even_cost"], warnings)
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("share", "expected"), [(None, "-"), (0, "0.0%"), (0.0004, "0.04%"), (0.9996, "99.96%")]
)
def test_percent_keeps_two_decimals_near_the_ends(share, expected):
    assert format_percent(share) == expected


def test_large_costs_are_not_in_scientific_notation():
    assert [format_number(v) for v in (125_000.4, 0.123456, None)] == ["125,000", "0.1235", "-"]


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        ({"d": 0.2}, "d = 0.2"),
        ({"coverage": 0.8}, "a coverage of 80.0%"),
        ({"max_error": 0.05, "per": "class"}, "an error of at most 5.0% in each answered class"),
        ({"max_miss": 0.1, "positive": "a"}, "missing at most 10.0% of 'a'"),
        (
            {"costs": {"matrix": [[0, 1]], "review": 2}},
            "the lowest cost, with review 2, a cost matrix",
        ),
    ],
)
def test_goal_names_the_operating_point(point, expected):
    assert describe_goal(OperatingPoint(**point)) == expected


def test_first_sentence_has_the_coverage_and_the_selective_risk():
    inputs = make_report_inputs(d=0.1)
    is_answered = ~inputs.decisions.abstain
    risk = (inputs.decisions.guess != inputs.y)[is_answered].mean()
    assert summarize(inputs.metrics).startswith(
        f"The model answers {is_answered.sum():,} of 2,000 test cases ({is_answered.mean():.1%}), "
        f"and {risk:.1%} of those answers are wrong"
    )


def test_warnings_close_the_summary_once():
    text = summarize(make_report_inputs().metrics, ["Warning: leak."] * 2)
    assert text.endswith("\nWarning: leak.")
    assert text.count("leak") == 1


def test_repeated_guarantees_state_the_joint_confidence():
    metrics = make_report_inputs(max_error=0.1).metrics
    assert "with probability 0.95, at most 10.0%" in summarize(metrics)
    metrics["policy"]["certificate"] |= {"attempt_count": 3, "joint_delta": 0.15}
    assert "with probability 0.85, at most 10.0%" in summarize(metrics)
    assert "3 guarantees have been requested" in summarize(metrics)


def test_uncertified_subgroups_are_named():
    text = summarize(make_report_inputs(max_error=0.03, per="site").metrics)
    assert "at most 3.0% of answers are wrong in each subgroup of 'site'" in text
    assert "Nothing can be certified for 'east'," in text


def test_failed_certification_claims_no_guarantee():
    metrics = make_report_inputs(max_error=0.1).metrics
    metrics["policy"]["certificate"]["certified"] = False
    assert "Nothing can be certified for an error of at most 10.0%" in summarize(metrics)
    assert "Guarantee:" not in summarize(metrics)


def test_only_the_subgroup_with_noisy_labels_is_pointed_out():
    text = summarize(make_report_inputs(d=0.1).metrics)
    assert "Where 'site' is 'east', the error is" in text
    assert "'north'" not in text


def test_reasons_are_listed_only_if_a_guard_rejected_rows():
    metrics = make_report_inputs().metrics
    metrics["test"]["reasons"] = {"low_confidence": 7, "invalid_input": 0}
    assert "Abstentions" not in summarize(metrics)
    metrics["test"]["reasons"]["invalid_input"] = 2
    assert "Abstentions: 7 for low confidence, 2 for invalid input." in summarize(metrics)


def test_weighted_metrics_are_called_estimates():
    metrics = make_report_inputs(max_error=0.1).metrics
    assert "estimate" not in summarize(metrics)
    metrics["test"]["guarantee"]["rate"] = 0.123
    metrics["test"]["labeled_count"] = 300
    assert "estimates from the 300 cases with a label" in summarize(metrics)
    assert "Here an estimated 12.3% are;" in summarize(metrics)


def test_break_even_advice_is_in_the_users_costs():
    metrics = make_report_inputs(costs=COSTS | {"review": 0.0001}, positive="yes").metrics
    assert "starts to pay at about a review cost of" in summarize(metrics)
    assert "d =" not in summarize(metrics)


def test_summary_imports_no_heavy_library():
    code = (
        "import sys, keras_risan.reporting.summary;"
        "assert not {'keras', 'matplotlib', 'pandas', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_drifted_columns_are_named():
    metrics = make_report_inputs().metrics
    metrics["test"]["drift"] = [
        {"column": name, "is_drifted": name == "age"} for name in ("age", "x")
    ]
    assert "Drifted since the run's test cases: 'age'." in summarize(metrics)
