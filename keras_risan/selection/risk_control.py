"""Hypothesis tests on an error rate, and fixed-sequence testing of thresholds."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.utils.errors import RisanError, format_option
from keras_risan.utils.types import Array

_MAX_BET_FRACTION = 0.9  # Of the largest bet that keeps the wealth positive.
# Up to this design effect, a few small groups only discount the binomial test's counts.
_MAX_BINOMIAL_DESIGN_EFFECT = 1.1
# Multiples of the fewest rows that could certify a rate, without and with betting.
_START_MULTIPLE, _GROUPED_START_MULTIPLE = 2.0, 1.5


def _compute_design_effect(group_totals: Array) -> float:
    """Return the variance inflation if the rows of each group were identical."""
    return float(np.square(group_totals).sum() / group_totals.sum()) if group_totals.any() else 1.0


class RiskTest:
    """Tests the error rate per counted row, on a sample of independent groups of weighted rows.

    Independent rows of equal weight get the exact binomial test. Otherwise the rate is at most r
    exactly when `errors - r * counted`, summed within a group, has a mean of at most 0, which a
    betting martingale tests for groups up to a known size (Waudby-Smith and Ramdas).

    Args:
        groups: A code per row.
        weights: The inverse labeling probability of each row.
        min_size_bound: A group size known to occur, even if this sample has none so large.
    """

    def __init__(self, groups: Array, weights: Array, min_size_bound: int = 1) -> None:
        codes, indices = np.unique(groups, return_inverse=True)
        # The bets need the groups in an order that is unrelated to their errors.
        self._indices = np.random.default_rng(0).permutation(len(codes))[indices]
        self._weights = weights / weights.min(initial=np.inf)
        sizes = np.bincount(self._indices)
        self.group_count = len(codes)
        self.max_group_size = max(int(sizes.max(initial=0)), min_size_bound)
        self._max_weight = self._weights.max(initial=1)
        self._max_group_weight = max(self._sum_groups(self._weights).max(initial=0), min_size_bound)
        self.has_independent_rows = (
            _compute_design_effect(sizes) <= _MAX_BINOMIAL_DESIGN_EFFECT and min_size_bound <= 2
        )

    def _sum_groups(self, values: Array) -> Array:
        return np.bincount(self._indices, values, self.group_count)

    def compute_start_share(self, rate: float, delta: float) -> float:
        """Return the smallest accepted share of the rows at which a test has a fair chance."""
        share = _START_MULTIPLE * compute_required_count(rate, delta) / self.group_count
        if self.has_independent_rows and self._max_weight == 1:
            return share
        # Bets are capped by the largest group, so many of the small ones must be accepted.
        required_weight = compute_required_count(rate, delta, True) * self._max_group_weight
        return max(share, float(_GROUPED_START_MULTIPLE * required_weight / self._weights.sum()))

    def compute_p_value(
        self, is_error: Array, is_counted: Array, rate: float, delta: float, is_above: bool = False
    ) -> float:
        """Return the p-value for the claim that the rate is below `rate`, or above if `is_above`.

        `is_error` implies `is_counted`. `delta` is the level that the bets are tuned for.
        """
        if not is_counted.any():
            return 1.0
        if self.has_independent_rows and self._weights[is_counted].min() == self._max_weight:
            return self._compute_binomial_p_value(is_error, is_counted, rate, is_above)
        counted = self._sum_groups(self._weights * is_counted)
        excess = self._sum_groups(self._weights * is_error) - rate * counted
        # Each bet depends on earlier groups only. One group of the largest size acts as a prior.
        null_variances = rate * (1 - rate) * self._sum_groups(self._weights**2 * is_counted)
        prior = rate * (1 - rate) * self._max_group_weight * self._max_weight
        totals = np.maximum(np.cumsum(excess**2), np.cumsum(null_variances))
        variances = (prior + np.append(0, totals[:-1])) / np.arange(1, self.group_count + 1)
        bets = np.sqrt(-2 * math.log(delta) / (self.group_count * variances))
        max_loss = (rate if is_above else 1 - rate) * self._max_group_weight
        bets = np.minimum(bets, _MAX_BET_FRACTION / max_loss)
        log_wealth = np.cumsum(np.log1p(bets * (excess if is_above else -excess)))
        return math.exp(-max(log_wealth.max(), 0))

    def _compute_binomial_p_value(
        self, is_error: Array, is_counted: Array, rate: float, is_above: bool
    ) -> float:
        from scipy.special import betainc

        effect = 1.0
        if self.group_count < len(is_error):
            effect = max(
                _compute_design_effect(self._sum_groups(m)) for m in (is_error, is_counted)
            )
        error_count, total = is_error.sum() / effect, is_counted.sum() / effect
        if is_above:
            return (
                float(betainc(error_count, total - error_count + 1, rate)) if error_count else 1.0
            )
        if error_count == total:
            return 1.0
        return float(betainc(total - error_count, error_count + 1, 1 - rate))

    def check_risk_bound(
        self, is_error: Array, is_counted: Array, rate: float, delta: float
    ) -> str:
        """Return whether the rows show that `rate` "holds", is "broken", or leave it "unknown"."""
        if self.compute_p_value(is_error, is_counted, rate, delta) <= delta:
            return "holds"
        is_broken = self.compute_p_value(is_error, is_counted, rate, delta, is_above=True) < delta
        return "broken" if is_broken else "unknown"


def run_fixed_sequence_test(compute_p_value: Callable[[int], float], levels: Array) -> int | None:
    """Return the last index whose hypothesis is rejected, or None.

    Testing starts wherever `levels` is positive. A rejection passes its level on to the next index
    and a failure forfeits it (the fallback procedure), so the probability of any false rejection
    is at most `levels.sum()`. The order and `levels` must not depend on the tested labels.
    """
    last_rejected, level = None, 0.0
    for index, added_level in enumerate(levels):
        level += added_level
        if level and compute_p_value(index) <= level:
            last_rejected = index
        else:
            level = 0.0
    return last_rejected


def compute_required_count(rate: float, delta: float, is_grouped: bool = False) -> int:
    """Return the fewest independent rows, or groups, that certify `rate` without any error."""
    gain = math.log1p(_MAX_BET_FRACTION * rate / (1 - rate)) if is_grouped else -math.log1p(-rate)
    return math.ceil(-math.log(delta) / gain)


def compute_observed_rate(point: OperatingPoint, classes: Sequence[Any]) -> float:
    """Return the guaranteed rate as it appears in labels with the declared noise."""
    assert point.rate is not None
    signal_share = 1 - point.label_noise * len(classes) / (len(classes) - 1)
    return point.label_noise + point.rate * signal_share


def require_certifiable(
    point: OperatingPoint, y: Array, groups: Array, classes: Sequence[Any], share: float = 1.0
) -> None:
    """Raise `RisanError` if `share` of these rows could not certify `point` even without errors."""
    unit = "rows" if len(np.unique(groups)) == len(groups) else "groups of rows"
    if point.max_miss:
        groups, unit = groups[y == point.get_positive_index(classes)], f"positive {unit}"
    sizes = np.unique(groups, return_counts=True)[1]
    is_grouped = _compute_design_effect(sizes) > _MAX_BINOMIAL_DESIGN_EFFECT
    rate = compute_observed_rate(point, classes)
    required_count = math.ceil(compute_required_count(rate, point.delta, is_grouped) / share)
    if len(sizes) < required_count:
        name = point.goals[0]
        raise RisanError(
            f"{format_option(name, point.rate)} cannot be certified with {len(sizes):,} {unit}: it "
            f"needs at least {required_count:,}, even if none is an error. Add {unit}, or allow a "
            f"higher `{name}` or `delta`."
        )
