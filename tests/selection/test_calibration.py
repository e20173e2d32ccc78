import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from support.selection import (
    draw_labeled_scores,
    get_outcomes,
    make_labeled_scores,
    make_metadata,
    sample_spot_checks,
    with_score_fields,
)

from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores, ScoreMetadata, Scores
from keras_risan.utils.errors import RisanError

FRESH = draw_labeled_scores(40_000, seed=10_000)
METADATA = make_metadata()


def measure_coverage(policy, rows=FRESH):
    return get_outcomes(policy, rows)[1].mean()


@pytest.mark.parametrize("ranking", ["blend", "softmax", "margin"])
def test_calibration_recovers_chows_rule_from_overconfident_scores(ranking):
    rows = draw_labeled_scores(5000)
    log_odds = 2 * rows.scores.logits[:, 1]
    rows = make_labeled_scores(16 * log_odds, rows.y)
    policy = fit_policy(make_metadata(ranking=ranking), OperatingPoint(d=0.2), rows)
    assert np.mean(get_outcomes(policy, rows)[1] == (expit(np.abs(log_odds)) >= 0.8)) > 0.96


def test_margin_determines_abstention_when_logits_are_constant():
    rng = np.random.default_rng(0)
    is_hard = rng.random(2000) < 0.3
    y = np.where(is_hard, rng.random(2000) < 0.6, 1).astype(int)
    rows = make_labeled_scores(np.full(2000, 4.0), y)
    rows = with_score_fields(rows, margin=np.where(is_hard, 0.2, 1.5)[:, None])
    policy = fit_policy(METADATA, OperatingPoint(d=0.1), rows)
    assert (policy.decide(rows.scores).abstain == is_hard).all()


@pytest.mark.parametrize("coverage", [0.3, 0.7, 0.95, 1.0])
def test_coverage_is_met_within_sampling_error(coverage):
    policy = fit_policy(METADATA, OperatingPoint(coverage=coverage), draw_labeled_scores(2000))
    tolerance = 3 * np.sqrt(coverage * (1 - coverage) / 2000)
    assert measure_coverage(policy) == pytest.approx(coverage, abs=tolerance)


def test_coverage_is_met_from_weighted_spot_checks():
    deployed = fit_policy(METADATA, OperatingPoint(coverage=0.5), draw_labeled_scores(500))
    rows = sample_spot_checks(deployed, draw_labeled_scores(30_000, 1), 0.05)
    policy = fit_policy(METADATA, OperatingPoint(coverage=0.7), rows)
    assert measure_coverage(policy) == pytest.approx(0.7, abs=0.02)


def test_coverage_allows_for_guard_rejections_absent_from_the_calibration_rows():
    metadata = make_metadata(guard_rejection_rate=0.02)
    policy = fit_policy(metadata, OperatingPoint(coverage=0.9), FRESH)
    reason = np.where(np.arange(len(FRESH)) % 50 == 0, 4, 0)
    coverage = measure_coverage(policy, with_score_fields(FRESH, reason=reason))
    assert coverage == pytest.approx(0.9, abs=0.003)


@pytest.mark.parametrize(("coverage", "period"), [(1.0, 100), (0.95, 10)])
def test_out_of_distribution_guard_yields_to_a_requested_coverage(coverage, period, caplog):
    rows = with_score_fields(FRESH, reason=np.where(np.arange(len(FRESH)) % period == 0, 4, 0))
    metadata = make_metadata(guard_rejection_rate=0.01)
    policy = fit_policy(metadata, OperatingPoint(coverage=coverage), rows)
    assert measure_coverage(policy, rows) == pytest.approx(coverage, abs=0.001)
    assert "out-of-distribution guard is off" in caplog.text


def test_ensemble_threshold_is_transferred_by_in_sample_coverage():
    rows = draw_labeled_scores(2000)
    halved = Scores(rows.scores.logits / 2, rows.scores.margin / 2)
    rows = replace(rows, in_sample=(rows.scores, halved))
    policy = fit_policy(METADATA, OperatingPoint(coverage=0.6), rows)
    assert 1 - policy.decide(halved).abstain.mean() == pytest.approx(0.6, abs=0.002)


@settings(max_examples=20)
@given(st.integers(0, 100), st.floats(0.05, 1))
def test_policy_is_invariant_to_row_order_and_survives_json(seed, coverage):
    rows = draw_labeled_scores(60, seed)
    rows = make_labeled_scores(np.round(rows.scores.logits[:, 1]), rows.y)
    point = OperatingPoint(coverage=coverage)
    expected = get_outcomes(fit_policy(METADATA, point, rows), rows)[1]
    record = json.dumps(fit_policy(METADATA, point, rows[::-1]).to_json(), allow_nan=False)
    assert (get_outcomes(Policy.from_json(json.loads(record)), rows)[1] == expected).all()
    assert expected.mean() >= coverage - 1e-9


@pytest.mark.parametrize("ranking", ["blend", "softmax", "margin"])
def test_confidence_is_calibrated_for_logits_with_a_large_offset(ranking):
    rng = np.random.default_rng(0)
    size, sign = rng.uniform(97, 100, 3000), rng.choice([-1, 1], 3000)
    accuracy = 0.5 + (size - 97) / 6
    is_correct = rng.random(3000) < accuracy
    rows = make_labeled_scores(size * sign, ((sign > 0) == is_correct).astype(int))
    policy = fit_policy(make_metadata(ranking=ranking), OperatingPoint(coverage=0.5), rows)
    decisions = policy.decide(rows.scores)
    assert np.abs(decisions.confidence - accuracy).mean() < 0.04
    assert np.mean(~decisions.abstain == (size > np.median(size))) > 0.98


def test_class_absent_from_the_calibration_rows_is_still_answered():
    y = np.arange(200) % 2
    rows = LabeledScores(Scores(6 * np.eye(3)[y], np.ones((200, 1))), y, np.arange(200))
    policy = fit_policy(make_metadata("abc"), OperatingPoint(d=0.1), rows)
    decisions = policy.decide(Scores(6 * np.eye(3), np.ones((3, 1))))
    assert decisions.guess.tolist() == [0, 1, 2]
    assert not decisions.abstain.any()


def test_unequal_costs_give_the_bayes_decision():
    point = OperatingPoint(costs={"miss": 500, "false-alarm": 20, "review": 5}, positive=1)
    policy = fit_policy(METADATA, point, draw_labeled_scores(20_000))
    # Class 0 is optimal below a posterior of 5/500, and class 1 above 1 - 5/20.
    posteriors = np.array([0.004, 0.03, 0.6, 0.85])
    rows = make_labeled_scores(np.log(posteriors / (1 - posteriors)), [0] * 4)
    decisions = policy.decide(rows.scores)
    assert decisions.abstain.tolist() == [False, True, True, False]
    assert decisions.guess[[0, 3]].tolist() == [0, 1]
    point = OperatingPoint(costs={"matrix": np.array([[0, 20], [500, 0]]), "review": 5})
    assert fit_policy(METADATA, point, draw_labeled_scores(100)).cost_matrix == policy.cost_matrix


def test_cost_of_a_random_guess_answers_every_row():
    assert measure_coverage(fit_policy(METADATA, OperatingPoint(d=0.5), FRESH[:200])) == 1


def test_declared_label_noise_calibrates_for_the_true_labels():
    rows = draw_labeled_scores(8000)
    rows.y[np.random.default_rng(5).random(8000) < 0.2] ^= 1
    ideal = measure_coverage(fit_policy(METADATA, OperatingPoint(d=0.1), FRESH))
    assert measure_coverage(fit_policy(METADATA, OperatingPoint(d=0.1), rows)) < ideal / 2
    policy = fit_policy(METADATA, OperatingPoint(d=0.1, label_noise=0.2), rows)
    assert measure_coverage(policy) == pytest.approx(ideal, abs=0.1)


def test_regression_answers_where_the_squared_error_is_below_the_cost():
    rng = np.random.default_rng(0)
    deviation = rng.uniform(0, 2, 5000)
    scores = Scores(np.zeros((5000, 1)), -deviation[:, None])
    rows = LabeledScores(scores, deviation * rng.normal(size=5000), np.arange(5000))
    policy = fit_policy(ScoreMetadata(None, "margin"), OperatingPoint(d=1.0), rows)
    assert np.mean(policy.decide(scores).abstain == (deviation > 1)) > 0.92


def test_band_nearest_to_the_cost_is_selected():
    rows = with_score_fields(FRESH[:200], margin=np.tile(FRESH.scores.margin[:200], 3))
    metadata = replace(METADATA, band_costs=[0.1, 0.3, 0.2])
    assert fit_policy(metadata, OperatingPoint(d=0.22), rows).band == 2


def test_raw_rule_requires_a_native_rule():
    with pytest.raises(RisanError, match="no native rule"):
        fit_policy(ScoreMetadata([0, 1]), OperatingPoint(rule="raw"), FRESH[:50])


def test_calibration_fails_if_guards_reject_every_row():
    rows = with_score_fields(FRESH[:50], reason=np.full(50, 2))
    with pytest.raises(RisanError, match="None of the 50 calibration rows"):
        fit_policy(METADATA, OperatingPoint(), rows)
