import numpy as np
import pandas as pd
import pytest
from support.score_tables import (
    create_scores_run,
    hide_unreviewed_labels,
    make_score_table,
    replace_slow_writers,
)

import keras_risan as kr

ESTIMATES = ("n", "coverage", "selective_risk", "accuracy", "cost_risk")


@pytest.fixture
def run(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)
    return create_scores_run()


@pytest.fixture
def month(run):
    """Return all rows with their true labels, the decisions, and the rows as people labeled them."""
    table = make_score_table(20_000, 1)
    decisions = run.predict(table, spot_check=0.1)
    return table, decisions, hide_unreviewed_labels(table, decisions)


def get_estimates(metrics):
    return [metrics[name] for name in ESTIMATES]


def test_weighted_metrics_estimate_those_of_all_rows(run, month):
    table, decisions, reviewed = month
    expected, actual = run.evaluate(table), run.evaluate(reviewed, decisions=decisions)
    assert (actual["n"], actual["coverage"]) == (20_000, expected["coverage"])
    assert actual["accuracy"] == pytest.approx(expected["accuracy"], abs=0.01)
    low, high = actual["selective_risk_interval"]
    assert low < expected["selective_risk"] < high < low + 0.025
    assert actual["review"]["labeled_answered_count"] == decisions["spot_check"].sum()


def test_ids_and_labels_in_any_order_are_enough(run, month):
    _, decisions, reviewed = month
    labels = reviewed.loc[reviewed["label"] != "", ["id", "label"]].sample(frac=1, random_state=0)
    expected = get_estimates(run.evaluate(reviewed, decisions=decisions))
    assert get_estimates(run.evaluate(labels, decisions=decisions)) == pytest.approx(expected)


def test_reported_errors_outside_the_spot_check_do_not_count(run, month):
    table, decisions, reviewed = month
    is_error = decisions["best_guess"] != table["label"]
    with_complaints = reviewed.assign(label=reviewed["label"].mask(is_error, table["label"]))
    expected = get_estimates(run.evaluate(reviewed, decisions=decisions))
    assert get_estimates(run.evaluate(with_complaints, decisions=decisions)) == expected


def test_the_metrics_describe_the_logged_decisions_after_a_recalibration(run, month):
    _, decisions, reviewed = month
    kr.calibrate(run, coverage=0.2)
    metrics = run.evaluate(reviewed, decisions=decisions)
    assert metrics["coverage"] == 1 - decisions["abstain"].mean()
    assert "describe the logged decisions" in metrics["warnings"][0]


def test_the_verdict_is_the_exit_code(run, run_cli):
    kr.calibrate(run, max_error=0.05)
    for noisy_site, code in ((None, 0), ("east", 3)):
        table = make_score_table(30_000, 1, noisy_site)
        table = table[(table["p_fraud"] - 0.5).abs() > 0.42].assign(id=lambda t: "=" + t["id"])
        table.to_csv("month.csv", index=False)
        run_cli("predict", "run", "month.csv", "--spot-check", 0.05, "--out", "decisions.csv")
        labels = hide_unreviewed_labels(table, pd.read_csv("decisions.csv"))[["id", "label"]]
        labels.to_csv("labels.csv", index=False)
        assert run_cli("evaluate", "run", "labels.csv", "--decisions", "decisions.csv").code == code


def test_a_guarantee_from_reviewed_rows_holds_on_all_rows(run, month):
    _, decisions, reviewed = month
    kr.calibrate(run, reviewed, decisions=decisions, max_miss=0.05, positive="fraud")
    check = run.evaluate(make_score_table(50_000, 2))["guarantee"]
    assert 0.02 < check["rate"] <= 0.05


def test_a_coverage_from_reviewed_rows_is_met_on_all_rows(run, month):
    _, decisions, reviewed = month
    kr.calibrate(run, reviewed, decisions=decisions, coverage=0.8)
    kr.calibrate("run", coverage=0.75)  # The stored rows keep their weights.
    coverage = kr.load("run").evaluate(make_score_table(20_000, 2))["coverage"]
    assert coverage == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("ids", [None, "repeated"])
def test_rows_without_unique_ids_join_by_position(run, ids):
    table = make_score_table(3000, 1)
    table = table.assign(id=np.arange(3000) // 2) if ids else table.drop(columns="id")
    decisions = run.predict(table, spot_check=0.2)
    reviewed = hide_unreviewed_labels(table, decisions)
    assert run.evaluate(reviewed, decisions=decisions)["selective_risk"] < 0.05
    with pytest.raises(kr.RisanError, match="Cannot join the labels"):
        run.evaluate(reviewed[reviewed["label"] != ""], decisions=decisions)
    with pytest.raises(kr.RisanError, match=r"Cannot join|does not belong"):
        run.evaluate(table[::-1], decisions=decisions)


def test_unreviewed_abstentions_are_reported(run, month):
    _, decisions, reviewed = month
    expected_cost = run.evaluate(reviewed, decisions=decisions)["cost_risk"]
    reviewed = reviewed.assign(label=reviewed["label"].mask(decisions["abstain"], ""))
    metrics = run.evaluate(reviewed, decisions=decisions)
    assert metrics["coverage"] == 1 - decisions["abstain"].mean()
    assert metrics["cost_risk"] == pytest.approx(expected_cost)
    assert metrics["warnings"][0].startswith("Warning: only 0 of the")
    with pytest.raises(kr.RisanError, match="Label the abstained rows too"):
        kr.calibrate(run, reviewed, decisions=decisions)


@pytest.mark.parametrize(
    ("change_decisions", "change_labels", "message"),
    [
        (lambda d: d.drop(columns="spot_check"), lambda t: t, "not a random sample"),
        (lambda d: d.drop(columns="abstain"), lambda t: t, "output of `risan predict`"),
        (lambda d: d.assign(abstain="maybe"), lambda t: t, "true or false"),
        (lambda d: d.assign(best_guess=["ok", *[""] * (len(d) - 1)]), lambda t: t, "filled"),
        (lambda d: d, lambda t: t.assign(id="X" + t["id"]), "No labeled row matches"),
        (lambda d: d, lambda t: pd.concat([t, t]), "several labels"),
    ],
)
def test_an_unusable_join_is_refused(run, change_decisions, change_labels, message):
    table = make_score_table(500, 1)
    decisions = run.predict(table, spot_check=0.2)
    labels = change_labels(hide_unreviewed_labels(table, decisions))
    with pytest.raises(kr.RisanError, match=message):
        run.evaluate(labels, decisions=change_decisions(decisions))
