from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtr
from support.selection import (
    draw_labeled_scores,
    get_outcomes,
    make_labeled_scores,
    make_metadata,
    sample_spot_checks,
    with_score_fields,
)

from keras_risan import metrics
from keras_risan.selection.assumptions import check_guarantee, require_unrefuted_guarantee
from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.errors import GuaranteeError, RisanError

FRESH = draw_labeled_scores(40_000, seed=10_000)
METADATA = make_metadata()
POINT = OperatingPoint(max_error=0.05)
SITES = [Subgrouping("site", 0, [0.5, 1.5, 2.5], ["a", "b", "c", "(other)", "(missing)"])]


def measure_risk_and_coverage(policy, rows=FRESH):
    is_error, is_answered = get_outcomes(policy, rows)
    return is_error[is_answered].sum() / max(is_answered.sum(), 1), is_answered.mean()


@pytest.mark.parametrize("ranking", ["blend", "softmax"])
def test_guarantee_is_rarely_broken_and_keeps_most_of_the_ideal_coverage(ranking):
    point, metadata = replace(POINT, delta=0.1), make_metadata(ranking=ranking)
    policies = [fit_policy(metadata, point, draw_labeled_scores(2000, seed)) for seed in range(40)]
    risks, coverages = np.transpose([measure_risk_and_coverage(policy) for policy in policies])
    assert (risks > 0.05).sum() <= 8
    is_error = get_outcomes(Policy(), FRESH)[0]
    shares, curve = metrics.risk_coverage_curve(is_error, Policy().decide(FRESH.scores).score)
    assert np.median(coverages) > 0.75 * shares[curve <= 0.05].max()


def test_softmax_ranking_certifies_on_every_row():
    policy = fit_policy(make_metadata(ranking="softmax"), POINT, draw_labeled_scores(2000))
    assert policy.certificate["rows"] == 2000
    assert policy.head_weights == Policy().head_weights


def test_error_on_the_most_confident_row_does_not_prevent_certification():
    rows = draw_labeled_scores(2000, 1)
    rows.y[np.abs(rows.scores.logits[:, 1]).argmax()] ^= 1
    risk, coverage = measure_risk_and_coverage(fit_policy(METADATA, POINT, FRESH[:500], rows))
    assert coverage > 0.2
    assert risk < 0.05


def test_uncertified_policy_answers_nothing():
    policy = fit_policy(
        METADATA, OperatingPoint(max_error=0.02), draw_labeled_scores(2000, slope=0.3)
    )
    assert not policy.certificate["certified"]
    assert measure_risk_and_coverage(policy)[1] == 0


def test_too_few_groups_are_refused():
    rows = draw_labeled_scores(1000, groups=np.arange(1000) // 50)
    with pytest.raises(RisanError, match="20 groups"):
        fit_policy(METADATA, POINT, FRESH[:100], rows)


def test_max_miss_bounds_the_share_of_all_positives():
    policy = fit_policy(
        METADATA, OperatingPoint(max_miss=0.03, positive=1), draw_labeled_scores(4000)
    )
    is_error, is_answered = get_outcomes(policy, FRESH)
    assert 0.01 < (is_error & is_answered)[FRESH.y == 1].mean() < 0.03
    assert check_guarantee(policy, FRESH, [0, 1])["rows"] == FRESH.y.sum()


def draw_unequal_groups(group_count, seed):
    """One group in 20 has 15 rows near the class boundary; the others have one easy row."""
    rng = np.random.default_rng(seed)
    is_large = rng.random(group_count) < 0.05
    groups = np.repeat(np.arange(group_count), np.where(is_large, 15, 1))
    values = rng.normal(size=len(groups)) * np.where(is_large[groups], 0.3, 6)
    y = (rng.random(len(groups)) < ndtr(5 * values)).astype(int)
    return make_labeled_scores(8 * values, y, groups)


def test_unequal_groups_are_bounded_per_answered_row():
    fresh = draw_unequal_groups(30_000, 100)
    for seed in range(5):
        reference, rows = draw_unequal_groups(500, seed + 50), draw_unequal_groups(1400, seed)
        policy = fit_policy(METADATA, POINT, reference, rows)
        risk, coverage = measure_risk_and_coverage(policy, fresh)
        assert risk < 0.05
        assert coverage > 0.6
    assert policy.certificate["max_group_size"] == 15


def test_a_few_duplicate_rows_cost_little_coverage():
    rows = draw_labeled_scores(2000, 3)
    with_duplicates = rows[np.append(np.arange(2000), np.arange(20))]
    expected = measure_risk_and_coverage(fit_policy(METADATA, POINT, FRESH[:500], rows))[1]
    policy = fit_policy(METADATA, POINT, FRESH[:500], with_duplicates)
    assert measure_risk_and_coverage(policy)[1] > expected - 0.02


def test_guarantee_counts_only_rows_that_pass_the_guards():
    rows = draw_labeled_scores(4000)
    is_rejected = np.arange(4000) % 4 == 0
    rows.y[is_rejected] ^= 1
    rows = with_score_fields(rows, reason=np.where(is_rejected, 4, 0))
    risk, coverage = measure_risk_and_coverage(fit_policy(METADATA, POINT, rows))
    assert risk < 0.05
    assert coverage > 0.3


def test_weighted_spot_checks_certify_the_population_rate():
    deployed = fit_policy(METADATA, OperatingPoint(coverage=0.5), FRESH[:500])
    rows = sample_spot_checks(deployed, draw_labeled_scores(40_000, 1), 0.05)
    risk, coverage = measure_risk_and_coverage(
        fit_policy(METADATA, OperatingPoint(max_error=0.1), FRESH[:500], rows)
    )
    assert risk < 0.1
    assert coverage > 0.5


def draw_drifting_rows(row_count, seed, drift):
    rng = np.random.default_rng(seed)
    values, times = rng.normal(size=row_count), np.arange(row_count) // 10
    levels = drift * np.array([0, 0, 0, 0, 0, 0, 0, 1])[np.arange(row_count) * 8 // row_count]
    y = (rng.random(row_count) < expit(6 * (values + levels))).astype(int)
    return replace(make_labeled_scores(6 * values, y), times=times)


def test_errors_that_cluster_in_time_must_meet_the_rate_in_every_period():
    reference, rows = draw_drifting_rows(500, 1, 0), draw_drifting_rows(8000, 2, 0.7)
    policy = fit_policy(METADATA, POINT, reference, rows)
    pooled = fit_policy(METADATA, POINT, reference, replace(rows, times=None))
    assert policy.certificate["time_dependent"]
    assert 0 < measure_risk_and_coverage(policy, rows[-1000:])[0] < 0.05
    assert measure_risk_and_coverage(pooled, rows[-1000:])[0] > 0.1


def test_stationary_rows_are_certified_as_without_times():
    reference, rows = draw_drifting_rows(500, 1, 0), draw_drifting_rows(2000, 2, 0)
    expected = fit_policy(METADATA, POINT, reference, replace(rows, times=None))
    assert fit_policy(METADATA, POINT, reference, rows).thresholds == expected.thresholds


def test_drift_that_no_threshold_covers_is_not_published():
    reference, rows = draw_drifting_rows(500, 1, 0), draw_drifting_rows(1000, 2, 3)
    policy = fit_policy(METADATA, POINT, reference, rows)
    with pytest.raises(GuaranteeError, match="changes over time"):
        require_unrefuted_guarantee(policy, reference, [0, 1])


def draw_sites(row_count, seed):
    """Site b is much harder than its scores say, and site c is too small to certify."""
    rng = np.random.default_rng(seed)
    sites, log_odds = (
        rng.choice(3, row_count, p=[0.7, 0.297, 0.003]),
        6 * rng.normal(size=row_count),
    )
    y = (rng.random(row_count) < expit(log_odds * np.where(sites == 1, 0.4, 1))).astype(int)
    return with_score_fields(make_labeled_scores(log_odds, y), subgroups=sites[:, None])


def test_per_column_guarantee_holds_in_each_subgroup():
    reference, rows, fresh = draw_sites(1000, 0), draw_sites(6000, 1), draw_sites(60_000, 2)
    is_hard = fresh.scores.subgroups[:, 0] == 1
    overall = fit_policy(METADATA, POINT, reference, rows, SITES)
    policy = fit_policy(METADATA, replace(POINT, per="Site"), reference, rows, SITES)
    assert measure_risk_and_coverage(overall, fresh[is_hard])[0] > 0.08
    for mask in (is_hard, ~is_hard):
        risk, coverage = measure_risk_and_coverage(policy, fresh[mask])
        assert risk < 0.05
        assert coverage > 0.2
    certified = {item["label"]: item["certified"] for item in policy.certificate["subgroups"]}
    assert certified == {"a": True, "b": True, "c": False}
    assert check_guarantee(policy, fresh, [0, 1], SITES)["verdict"] == "holds"


def test_per_column_guarantee_is_refuted_by_one_subgroup():
    policy = fit_policy(METADATA, replace(POINT, per="site"), draw_sites(7000, 0), None, SITES)
    fresh = draw_sites(5000, 2)
    fresh.y[(fresh.scores.subgroups[:, 0] == 1) & (np.arange(5000) % 8 == 0)] ^= 1
    with pytest.raises(GuaranteeError, match="in 'b'"):
        require_unrefuted_guarantee(policy, fresh, [0, 1], SITES)


def test_per_class_guarantee_holds_for_each_answered_class():
    def draw_rows(row_count, seed):
        rng = np.random.default_rng(seed)
        log_odds = 6 * rng.normal(size=row_count) - 4
        posterior = expit(np.where(log_odds > 0, 0.65, 1) * log_odds)
        return make_labeled_scores(log_odds, (rng.random(row_count) < posterior).astype(int))

    fresh = draw_rows(60_000, 1)
    policy = fit_policy(
        make_metadata(ranking="softmax"), replace(POINT, per="class"), draw_rows(8000, 0)
    )
    for mask in (fresh.scores.logits[:, 1] > 0, fresh.scores.logits[:, 1] < 0):
        risk, coverage = measure_risk_and_coverage(policy, fresh[mask])
        assert risk < 0.05
        assert coverage > 0.15


def test_per_rejects_an_unknown_column():
    with pytest.raises(RisanError, match="Did you mean 'site'"):
        fit_policy(METADATA, replace(POINT, per="sites"), draw_sites(500, 0), None, SITES)
