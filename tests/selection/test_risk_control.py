import numpy as np
import pytest

from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.risk_control import (
    RiskTest,
    compute_required_count,
    require_certifiable,
    run_fixed_sequence_test,
)
from keras_risan.utils.errors import RisanError


def check_bound(is_error, groups, weights=None):
    test = RiskTest(groups, np.ones(len(groups)) if weights is None else weights)
    return test.check_risk_bound(is_error, np.ones(len(groups), bool), 0.05, 0.05)


@pytest.mark.parametrize(
    ("error_count", "expected"), [(20, "holds"), (50, "unknown"), (80, "broken")]
)
def test_verdict_on_independent_rows(error_count, expected):
    assert check_bound(np.arange(1000) < error_count, np.arange(1000)) == expected


@pytest.mark.parametrize("size", [1, 20])
def test_required_count_is_exactly_enough_without_errors(size):
    count = compute_required_count(0.05, 0.05, is_grouped=size > 1)
    for group_count, expected in ((count, "holds"), (count - 1, "unknown")):
        groups = np.arange(group_count * size) // size
        assert check_bound(np.zeros(len(groups), bool), groups) == expected


def test_verdict_counts_every_row_of_a_large_group():
    # One row per group would give an error of 2%; per row it is 18%.
    sizes = np.where(np.arange(4000) % 20 == 0, 15, 1)
    groups = np.repeat(np.arange(4000), sizes)
    is_error = (sizes[groups] > 1) & (np.random.default_rng(0).random(len(groups)) < 0.4)
    assert check_bound(is_error, groups) == "broken"


def test_verdict_applies_the_weights():
    weights = np.repeat([1.0, 10.0], [500, 2000])
    is_error = np.arange(2500) < 300
    assert check_bound(is_error, np.arange(2500)) == "broken"
    assert check_bound(is_error, np.arange(2500), weights) == "holds"


@pytest.mark.parametrize("sizes", [[10], [1] * 19 + [15], [1] * 24 + [2]], ids=str)
def test_false_verdicts_are_rare_when_whole_groups_fail_at_the_rate(sizes):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(500), np.resize(sizes, 500))
    verdicts = [check_bound((rng.random(500) < 0.05)[groups], groups) for _ in range(400)]
    assert verdicts.count("holds") <= 26
    assert verdicts.count("broken") <= 26


def test_fixed_sequence_stops_at_the_first_failure():
    p_values = [0.9, 0.01, 0.04, 0.06, 0.001]
    assert run_fixed_sequence_test(p_values.__getitem__, np.array([0, 0.05, 0, 0, 0])) == 2
    assert run_fixed_sequence_test(p_values.__getitem__, np.array([0.05, 0, 0, 0, 0])) is None


def test_a_second_start_inherits_only_an_unspent_level():
    levels = np.array([0.03, 0.02])
    assert run_fixed_sequence_test([0.01, 0.04].__getitem__, levels) == 1
    assert run_fixed_sequence_test([0.5, 0.04].__getitem__, levels) is None


@pytest.mark.parametrize(
    ("fields", "groups", "message"),
    [
        ({"max_error": 0.01}, np.arange(30), "with 30 rows: it needs at least 299"),
        ({"max_error": 0.05}, np.arange(3600) // 60, "with 60 groups of rows"),
        ({"max_miss": 0.05, "positive": 1}, np.arange(100), "with 50 positive rows"),
    ],
)
def test_too_few_rows_or_groups_are_refused(fields, groups, message):
    with pytest.raises(RisanError, match=message):
        require_certifiable(OperatingPoint(**fields), np.arange(len(groups)) % 2, groups, [0, 1])
