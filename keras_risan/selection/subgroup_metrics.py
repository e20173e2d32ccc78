"""Coverage and error by subgroup, and detection of subgroups with a higher error."""

from collections.abc import Sequence

import numpy as np

from keras_risan import metrics
from keras_risan.selection.intervals import (
    compute_effective_counts,
    compute_mean_interval,
    compute_share_interval,
)
from keras_risan.selection.policy import Policy, compute_row_losses
from keras_risan.selection.scores import LabeledScores
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.types import Array, Json

_FAMILY_WISE_LEVEL = 0.05
_MIN_TESTED_ROWS = 10
_MAX_REPORTED_SUBGROUPS = 10
_LARGE_LOSS_QUANTILE = 0.8


class _Outcomes:
    """The decisions on labeled rows, for computing the metrics of any subset."""

    def __init__(self, policy: Policy, rows: LabeledScores) -> None:
        decisions = policy.decide(rows.scores)
        self.is_answered = ~decisions.abstain
        self.losses = compute_row_losses(decisions, rows.y)
        self.groups, self.weights = rows.groups, rows.get_weights()
        self.is_regression = decisions.probabilities is None
        self.is_error = self.losses > 0
        if self.is_regression and self.is_answered.any():
            # Squared errors are too skewed for a t test, so the test counts the large ones.
            answered_losses = self.losses[self.is_answered]
            self.is_error = self.losses > np.quantile(answered_losses, _LARGE_LOSS_QUANTILE)

    def count_errors(self, mask: Array) -> tuple[float, float]:
        return compute_effective_counts(self.is_error[mask], self.groups[mask], self.weights[mask])

    def compute_p_value(self, mask: Array) -> float | None:
        """Return Fisher's one-sided p-value against the other answered rows, or None if untested."""
        from scipy.stats import hypergeom

        inside, outside = mask & self.is_answered, ~mask & self.is_answered
        if min(inside.sum(), outside.sum()) < _MIN_TESTED_ROWS:
            return None
        # Effective counts take time and only weaken the evidence, so skip clearly null subgroups.
        errors, other_errors = self.is_error[inside], self.is_error[outside]
        if not np.ptp(
            self.weights
        ) and errors.mean() <= other_errors.mean() + errors.std() / np.sqrt(len(errors)):
            return 1.0
        count, size, other_count, other_size = map(
            round, (*self.count_errors(inside), *self.count_errors(outside))
        )
        if not (size and other_size):
            return None
        return float(hypergeom.sf(count - 1, size + other_size, count + other_count, size))

    def summarize_rows(self, mask: Array) -> Json:
        answered = mask & self.is_answered
        design = self.groups[answered], self.weights[answered]
        if self.is_regression:
            risk_interval = compute_mean_interval(self.losses[answered], *design)
        else:
            risk_interval = compute_share_interval(self.is_error[answered], *design)
        abstain = ~self.is_answered
        return {
            "n": round(self.weights[mask].sum()),
            "answered": round(self.weights[answered].sum()),
            "labeled_count": int(mask.sum()),
            "coverage": metrics.coverage(abstain[mask], self.weights[mask]),
            "coverage_interval": compute_share_interval(
                self.is_answered[mask], self.groups[mask], self.weights[mask]
            ),
            "selective_risk": metrics.selective_risk(self.losses, abstain | ~mask, self.weights),
            "selective_risk_interval": risk_interval,
            "other_risk": metrics.selective_risk(self.losses, abstain | mask, self.weights),
        }


def _apply_holm_correction(p_values: Sequence[float | None]) -> list[int]:
    """Return the indices of the significant p-values, most significant first."""
    tested = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    significant = []
    for rank, (p_value, index) in enumerate(tested):
        if not p_value * (len(tested) - rank) <= _FAMILY_WISE_LEVEL:
            break
        significant.append(index)
    return significant


def compute_subgroup_metrics(policy: Policy, rows: LabeledScores, values: Array) -> list[Json]:
    """Return the coverage and error, with 95% intervals, per distinct value; largest first.

    `values` has one label per row. "is_worse" marks the subgroups whose error exceeds that of the
    other rows ("other_risk") beyond chance, at a family-wise level of 5%.
    """
    outcomes = _Outcomes(policy, rows)
    labels, codes, counts = np.unique(
        np.asarray(values, str), return_inverse=True, return_counts=True
    )
    order = np.argsort(-counts, kind="stable")
    worse = _apply_holm_correction([outcomes.compute_p_value(codes == code) for code in order])
    return [
        {
            "label": str(labels[code]),
            **outcomes.summarize_rows(codes == code),
            "is_worse": index in worse,
        }
        for index, code in enumerate(order)
    ]


def find_worse_subgroups(
    policy: Policy, rows: LabeledScores, subgroups: Sequence[Subgrouping]
) -> list[Json]:
    """Return the subgroups, of any column, whose error exceeds the other rows' beyond chance.

    Holm's correction covers every subgroup of every column. The most significant come first.
    """
    if rows.scores.subgroups is None or not subgroups:
        return []
    outcomes, codes = _Outcomes(policy, rows), rows.scores.subgroups
    cells = [
        (index, code) for index in range(len(subgroups)) for code in np.unique(codes[:, index])
    ]
    p_values = [outcomes.compute_p_value(codes[:, index] == code) for index, code in cells]
    worse = [cells[index] for index in _apply_holm_correction(p_values)[:_MAX_REPORTED_SUBGROUPS]]
    return [
        {
            "column": subgroups[index].name,
            "label": subgroups[index].labels[code],
            **outcomes.summarize_rows(codes[:, index] == code),
            "is_worse": True,
        }
        for index, code in worse
    ]
