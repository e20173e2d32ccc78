"""Selection of thresholds that carry a `max_error` or `max_miss` guarantee."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_risan.selection.array_ops import INFINITY_SENTINEL
from keras_risan.selection.intervals import compute_effective_counts
from keras_risan.selection.operating_point import PER_CLASS
from keras_risan.selection.policy import Policy
from keras_risan.selection.risk_control import (
    RiskTest,
    compute_observed_rate,
    compute_required_count,
    run_fixed_sequence_test,
)
from keras_risan.selection.scores import LabeledScores
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.types import Array, Json

_CANDIDATE_COUNT = 200
_MIN_REFERENCE_ROWS = 50
# Where testing starts, as multiples of the most promising number of accepted rows, each with its
# share of delta. A strict start rarely fails, and several protect against miscalibration.
_STARTS_WITH_REFERENCE = {0.65: 1.0}
_STARTS_WITHOUT_REFERENCE = {0.25: 0.25, 0.5: 0.3, 1.0: 0.4, 2.0: 0.05}
_MAX_PERIOD_COUNT = 8
_MIN_PERIOD_ROWS = 100
_TIME_DEPENDENCE_LEVEL = 0.001


@dataclass(frozen=True)
class _Sample:
    """Per row: the policy's score, the observed and predicted error, and the sampling design."""

    scores: Array
    is_error: Array
    error_probabilities: Array
    cells: Array
    groups: Array
    weights: Array
    periods: Array

    @classmethod
    def from_rows(cls, policy: Policy, rows: LabeledScores) -> Self:
        decisions = policy.decide(rows.scores)
        is_error, cells = decisions.guess != rows.y, get_cell_codes(policy, rows, decisions.guess)
        periods = assign_dependent_periods(rows, is_error)
        design = rows.groups, rows.get_weights(), periods
        return cls(decisions.score, is_error, 1 - decisions.confidence, cells, *design)

    def __getitem__(self, mask: Array) -> Self:
        return type(self)(*(values[mask] for values in vars(self).values()))

    def select_passed_rows(self) -> Self:
        return self[self.scores > -INFINITY_SENTINEL]

    def blend_observed_errors(self) -> Self:
        """Average the error probabilities, rescaled to the observed errors, with those errors."""
        scale = (self.is_error.sum() + 1) / (self.error_probabilities.sum() + 1)
        return replace(
            self, error_probabilities=(scale * self.error_probabilities + self.is_error) / 2
        )


def get_cell_codes(policy: Policy, rows: LabeledScores, guess: Array) -> Array:
    """Return the index of each row's threshold under `per`: its guessed class or its subgroup."""
    if policy.subgroup_index is not None:
        return np.asarray(rows.scores.subgroups[:, policy.subgroup_index], int)
    return guess if policy.point.per else np.zeros(len(rows), int)


def get_cell_labels(
    policy: Policy, classes: Sequence[Any], subgroups: Sequence[Subgrouping]
) -> list[str]:
    """Return the label of each code of `get_cell_codes`."""
    if policy.subgroup_index is not None:
        return list(subgroups[policy.subgroup_index].labels)
    return [str(label) for label in classes] if policy.point.per else [""]


def assign_dependent_periods(rows: LabeledScores, is_error: Array) -> Array:
    """Return each row's period if the error rate differs between periods, otherwise zeros."""
    from scipy.special import chdtrc

    no_periods = np.zeros(len(rows), int)
    period_count = min(_MAX_PERIOD_COUNT, len(rows) // _MIN_PERIOD_ROWS)
    if rows.times is None or period_count < 2 or not is_error.any() or is_error.all():
        return no_periods
    ranks = np.searchsorted(np.sort(rows.times), rows.times)  # Tied times share a period.
    periods = np.unique(ranks * period_count // len(rows), return_inverse=True)[1]
    weights = rows.get_weights()
    counts, sizes = np.transpose(
        [
            compute_effective_counts(is_error[mask], rows.groups[mask], weights[mask])
            for mask in (periods == period for period in range(periods.max() + 1))
        ]
    )
    share = counts.sum() / sizes.sum()
    statistic = (np.square(counts - share * sizes) / (share * (1 - share) * sizes)).sum()
    return periods if chdtrc(len(sizes) - 1, statistic) < _TIME_DEPENDENCE_LEVEL else no_periods


def list_candidate_thresholds(scores: Array) -> Array:
    """Return quantiles of `scores` from strict to loose, ending in one that accepts every row."""
    quantiles = np.quantile(scores, np.linspace(1, 0, _CANDIDATE_COUNT + 1)[1:])
    return np.append(
        np.unique(quantiles.astype("float32"))[::-1], np.float32(-INFINITY_SENTINEL / 2)
    )


def _allocate_start_levels(
    thresholds: Array, reference: _Sample, rate: float, starts: dict[float, float], min_share: float
) -> Array:
    """Return each threshold's share of delta.

    The most promising threshold maximizes `(rate - estimated_risk) * sqrt(accepted_count)`. No
    start accepts less than `min_share` of the rows, since a test of so few could hardly pass.
    """
    order = np.argsort(-reference.scores)
    counts = np.maximum(np.searchsorted(-reference.scores[order], -thresholds, "right"), 1)
    accepted = np.cumsum(reference.weights[order])[counts - 1]
    risks = (
        np.cumsum((reference.weights * reference.error_probabilities)[order])[counts - 1] / accepted
    )
    best_count = accepted[np.argmax((rate - risks) * np.sqrt(accepted))]
    min_count = min_share * accepted[-1]
    best_count = max(best_count, min_count / min(starts) ** 0.5)
    levels = np.zeros(len(thresholds))
    for multiple, share in starts.items():
        levels[np.abs(accepted - max(multiple * best_count, min_count)).argmin()] += share
    return levels


def _estimate_size_bound(groups: Array) -> int:
    """Return the group size that 99% of the rows do not exceed."""
    _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return int(np.quantile(sizes[indices], 0.99, method="lower")) if len(groups) else 1


def _certify_threshold(
    sample: _Sample, reference: _Sample, rate: float, delta: float, counts_all_rows: bool
) -> float:
    """Return the loosest certified threshold, or `INFINITY_SENTINEL`."""
    size_bound = _estimate_size_bound(reference.groups)
    reference, starts = reference.select_passed_rows(), _STARTS_WITH_REFERENCE
    if len(reference.scores) >= _MIN_REFERENCE_ROWS:
        reference = reference.blend_observed_errors()
    else:  # The sample's own scores and probabilities may guide the test; its labels may not.
        reference, starts = sample.select_passed_rows(), _STARTS_WITHOUT_REFERENCE
    if not len(reference.scores):
        return INFINITY_SENTINEL
    parts = [sample]
    if sample.periods.any():  # Errors cluster in time, so a threshold must pass in every period.
        parts += [sample[sample.periods == period] for period in np.unique(sample.periods)]
        starts = _STARTS_WITHOUT_REFERENCE
    tests = [RiskTest(part.groups, part.weights, size_bound) for part in parts]

    thresholds = list_candidate_thresholds(reference.scores)
    if counts_all_rows:  # The rate only rises along the sequence, so the strictest is the easiest.
        levels = np.arange(len(thresholds)) == 0
    else:
        min_share = max(test.compute_start_share(rate, delta) for test in tests)
        levels = _allocate_start_levels(thresholds, reference, rate, starts, min_share)

    def compute_p_value(index: int) -> float:
        p_values = []
        for part, test in zip(parts, tests, strict=True):
            is_accepted = part.scores >= thresholds[index]
            is_counted = is_accepted | counts_all_rows
            p_values.append(
                test.compute_p_value(part.is_error & is_accepted, is_counted, rate, delta)
            )
        return max(p_values)

    index = run_fixed_sequence_test(compute_p_value, levels * delta)
    return INFINITY_SENTINEL if index is None else float(thresholds[index])


def _select_testable_cells(group_counts: Array, rate: float, delta: float) -> Array:
    """Return the largest set of cells that each have enough groups for an equal share of `delta`."""
    order = np.argsort(-group_counts, kind="stable")
    required = [compute_required_count(rate, delta / count) for count in range(1, len(order) + 1)]
    return np.asarray(order[group_counts[order] >= required])


def certify_policy(
    policy: Policy,
    rows: LabeledScores,
    reference: LabeledScores | None,
    classes: Sequence[Any],
    subgroups: Sequence[Subgrouping] = (),
) -> Policy:
    """Return `policy` with thresholds certified on `rows`, and its certificate.

    Args:
        policy: A policy without thresholds, whose ranking does not depend on the labels of `rows`.
        rows: The certification rows.
        reference: Other labeled rows, which determine the candidates and where testing starts.
        classes: The labels.
        subgroups: The subgroupings that `policy.subgroup_index` refers to.
    """
    point, rate = policy.point, compute_observed_rate(policy.point, classes)
    sample = _Sample.from_rows(policy, rows)
    # Reference rows that were stored without subgroup codes cannot guide a subgroup's test.
    if reference is None or (
        policy.subgroup_index is not None and reference.scores.subgroups is None
    ):
        reference_sample = sample[np.zeros(len(rows), bool)]
    else:
        reference_sample = _Sample.from_rows(policy, reference)
    if (
        reference is None
    ):  # The calibrated probabilities depend on these labels; the raw ones do not.
        sample = replace(sample, error_probabilities=1 - Policy().decide(rows.scores).confidence)
    codes = sample.cells
    if point.max_miss:
        codes = np.where(rows.y == point.get_positive_index(classes), 0, -1)

    labels = get_cell_labels(policy, classes, subgroups)
    group_counts = np.array([len(np.unique(rows.groups[codes == c])) for c in range(len(labels))])
    testable_counts = group_counts.copy()
    if policy.subgroup_index is not None:  # A pool of rare categories is not one subgroup.
        testable_counts[subgroups[policy.subgroup_index].other_code] = 0
    cells = _select_testable_cells(testable_counts, rate, point.delta)
    thresholds = [INFINITY_SENTINEL] * len(labels)
    for cell in cells:
        thresholds[cell] = _certify_threshold(
            sample[codes == cell],
            reference_sample[reference_sample.cells == cell],
            rate,
            point.delta / len(cells),
            bool(point.max_miss),
        )

    sizes = np.unique(rows.groups[codes >= 0], return_counts=True)[1]
    certificate: Json = {
        "certified": min(thresholds) < INFINITY_SENTINEL,
        "rows": int(sizes.sum()),
        "groups": len(sizes),
        "max_group_size": int(sizes.max(initial=0)),
        "time_dependent": bool(sample.periods.any()),
    }
    if point.per:
        certificate["subgroups"] = [
            {
                "label": label,
                "rows": int((codes == code).sum()),
                "certified": threshold < INFINITY_SENTINEL,
            }
            for code, (label, threshold) in enumerate(zip(labels, thresholds, strict=True))
            if group_counts[code] or point.per == PER_CLASS
        ]
    if point.max_miss:
        thresholds *= len(classes)
        thresholds[point.get_positive_index(classes)] = -INFINITY_SENTINEL  # Never a miss.
    return replace(policy, thresholds=thresholds, certificate=certificate)
