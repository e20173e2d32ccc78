import json
from dataclasses import replace

import numpy as np
import pytest
from support.selection import (
    draw_labeled_scores,
    make_labeled_scores,
    make_metadata,
    sample_spot_checks,
    with_score_fields,
)

from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.evaluation import (
    compute_break_even_cost,
    compute_summary_metrics,
    compute_test_metrics,
    sweep_operating_points,
)
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores, ScoreMetadata, Scores

METADATA = make_metadata()
CALIBRATION, TEST = draw_labeled_scores(1000, 1), draw_labeled_scores(2000, 2)
COST_POINT = OperatingPoint(costs={"miss": 500, "false-alarm": 20, "review": 5}, positive=1)


def test_metrics_match_hand_computed_values():
    rows = make_labeled_scores([-5, -5, 5, 0.5, 5], [0, 1, 1, 1, 1])
    rows = with_score_fields(rows, reason=np.array([0, 0, 0, 0, 3]))
    results = compute_test_metrics(Policy(OperatingPoint(d=0.2), thresholds=[1]), rows, METADATA)
    assert json.loads(json.dumps(results, allow_nan=False)) == results
    assert (results["n"], results["answered"], results["refused_by_guard"]) == (5, 3, 1)
    assert results["cost_risk"] == pytest.approx(1.4 / 5)
    assert results["confusion"] == [[1, 0, 0], [1, 1, 2]]
    assert results["per_class"][1]["selective_risk"] == 0.5
    assert results["reasons"]["unknown_category"] == results["reasons"]["low_confidence"] == 1
    assert results["raw_rule"]["coverage"] == 0.6


def test_spot_check_estimates_are_unbiased_and_their_intervals_cover():
    policy = fit_policy(METADATA, OperatingPoint(d=0.2), CALIBRATION)
    expected = compute_summary_metrics(policy, draw_labeled_scores(300_000, 3))
    months = [
        compute_test_metrics(
            policy,
            sample_spot_checks(policy, draw_labeled_scores(4000, seed), 0.05, seed + 1),
            METADATA,
        )
        for seed in range(10, 110)
    ]
    for name in ("selective_risk", "coverage", "accuracy"):
        assert np.mean([month[name] for month in months]) == pytest.approx(
            expected[name], abs=0.007
        )
    for name in ("selective_risk", "coverage"):
        low, high = np.transpose([month[f"{name}_interval"] for month in months])
        assert np.mean((low <= expected[name]) & (expected[name] <= high)) >= 0.92


def test_break_even_cost_ignores_rows_that_guards_reject():
    rows = draw_labeled_scores(5000, slope=0.5)
    policy = fit_policy(METADATA, OperatingPoint(d=0.1), rows)
    mostly_invalid = with_score_fields(rows, reason=np.where(np.arange(5000) < 150, 0, 2))
    expected = compute_break_even_cost(policy, rows)
    assert 0.2 < expected < 0.35
    assert compute_break_even_cost(policy, mostly_invalid) == pytest.approx(expected, abs=0.04)
    assert compute_break_even_cost(policy, mostly_invalid[150:]) is None


def test_break_even_cost_is_a_review_cost_under_a_cost_matrix():
    rows = draw_labeled_scores(2000, slope=0.5)
    cost = compute_break_even_cost(fit_policy(METADATA, COST_POINT, rows), rows)
    point = replace(COST_POINT, costs=COST_POINT.costs | {"review": cost})
    assert fit_policy(METADATA, point, rows).expected_coverage == pytest.approx(0.05, abs=0.002)


def test_each_alternative_equals_calibrating_for_it():
    policy = fit_policy(METADATA, OperatingPoint(d=0.1), CALIBRATION)
    sweep = sweep_operating_points(policy, CALIBRATION, TEST, METADATA)
    for name, entry in (("d", sweep["costs"][2]), ("coverage", sweep["coverages"][2])):
        fitted = fit_policy(METADATA, OperatingPoint(**{name: entry["asked"]}), CALIBRATION)
        assert entry == {"asked": entry["asked"], **compute_summary_metrics(fitted, TEST)}


def test_alternatives_and_curve_use_the_users_costs():
    policy = fit_policy(METADATA, COST_POINT, CALIBRATION)
    results = compute_test_metrics(policy, TEST, METADATA)
    sweep = sweep_operating_points(policy, CALIBRATION, TEST, METADATA)
    by_cost = {entry["asked"]: entry for entry in sweep["costs"]}
    assert sweep["cost_name"] == "review"
    assert by_cost[5]["cost_risk"] == pytest.approx(results["cost_risk"])
    full_coverage = sweep["coverages"][0]
    assert full_coverage["selective_risk"] == pytest.approx(results["risk_at_coverage"]["1.0"])
    assert full_coverage["cost_risk"] == pytest.approx(results["always_answer"])


def test_regression_has_squared_errors_and_no_class_metrics():
    y = np.linspace(0, 2, 100)
    rows = LabeledScores(Scores(np.zeros((100, 1)), -y[:, None]), y, np.arange(100))
    metadata = ScoreMetadata(None, "margin")
    policy = fit_policy(metadata, OperatingPoint(coverage=0.5), rows)
    results = compute_test_metrics(policy, rows, metadata)
    assert results["selective_risk"] == pytest.approx(np.mean(y[:51] ** 2))
    assert results["accuracy"] is None
    assert sweep_operating_points(policy, rows, rows, metadata)["costs"] == []
