import numpy as np
import pytest

from keras_risan.selection.intervals import (
    compute_interval,
    compute_mean_interval,
    compute_share_interval,
    compute_upper_bound,
)


def test_binomial_bounds_match_known_values():
    assert compute_upper_bound(0, 100, 0.05) == pytest.approx(0.0295130, abs=1e-7)
    assert compute_upper_bound(10, 1000, 0.001) == pytest.approx(0.0239638, abs=1e-7)
    assert compute_upper_bound(5, 5, 0.05) == 1
    assert compute_interval(0, 0) == [0, 1]


def test_independent_rows_get_the_exact_interval():
    interval = compute_share_interval(np.arange(100) < 7, np.arange(100), np.full(100, 20.0))
    assert interval == compute_interval(7, 100)


@pytest.mark.parametrize("error_count", [0, 20])
def test_copies_within_a_group_do_not_narrow_the_interval(error_count):
    groups = np.arange(2000) // 10
    interval = compute_share_interval(groups < error_count, groups, np.ones(2000))
    assert interval == pytest.approx(compute_interval(error_count, 200), abs=0.002)


def test_weighted_interval_covers_the_population_share():
    rng, covered = np.random.default_rng(0), []
    weights = np.repeat([1.0, 20.0], [400, 100])
    shares = np.where(weights == 1, 0.4, 0.05)
    for _ in range(300):
        low, high = compute_share_interval(rng.random(500) < shares, np.arange(500), weights)
        covered.append(low <= np.average(shares, weights=weights) <= high)
    assert np.mean(covered) >= 0.93


def test_mean_interval_matches_the_t_interval():
    interval = compute_mean_interval(np.array([9.0, 10, 11]), np.arange(3), np.ones(3))
    assert interval == pytest.approx([7.516, 12.484], abs=1e-3)
    assert compute_mean_interval(np.ones(3), np.zeros(3), np.ones(3)) is None
