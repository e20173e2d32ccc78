"""Thresholds for a cost or a coverage."""

import math
from dataclasses import replace

import numpy as np

from keras_risan.selection.array_ops import INFINITY_SENTINEL
from keras_risan.selection.policy import Policy, compute_passed_mask, compute_row_losses
from keras_risan.selection.scores import OUT_OF_DISTRIBUTION, LabeledScores
from keras_risan.utils.types import Array

_MAX_GUARDED_COVERAGE = 0.98  # Above this, the guard's own budget could break the request.


def _select_top_threshold(scores: Array, count: int) -> float:
    """Return a threshold that accepts the `count` best scores and their ties.

    It lies midway to the next score, so rounding in another runtime cannot flip a decision.
    """
    if count == 0:
        return INFINITY_SENTINEL
    last = np.sort(scores)[::-1][min(count, len(scores)) - 1]
    lower = scores[(scores < last) & (scores > -INFINITY_SENTINEL)]
    return float((last + lower.max()) / 2) if len(lower) else -INFINITY_SENTINEL


def _select_coverage_threshold(policy: Policy, rows: LabeledScores, coverage: float) -> float:
    scores, weights = policy.decide(rows.scores).score, rows.get_weights()
    # Without weights, this is the ceil(coverage * (n + 1))-th largest score.
    totals = np.cumsum(weights[np.argsort(-scores, kind="stable")]) / weights.mean()
    count = int(np.searchsorted(totals, coverage * (len(rows) + 1) - 1e-9)) + 1
    threshold = _select_top_threshold(scores, count)
    if rows.in_sample is None or threshold == -INFINITY_SENTINEL:
        return threshold
    # The ensemble mean has a lower score variance than one member, and no out-of-fold rows.
    # Transfer the threshold by matching in-sample coverage.
    member, average = (policy.decide(scores).score for scores in rows.in_sample)
    return _select_top_threshold(average, max(1, int((member >= threshold).sum())))


def fit_coverage_threshold(
    policy: Policy, rows: LabeledScores, coverage: float, guard_rejection_rate: float
) -> Policy:
    """Return `policy` with the threshold that answers a share `coverage` of new rows.

    If the out-of-distribution guards leave too few rows for that, they are switched off.
    """
    decisions, weights = policy.decide(rows.scores), rows.get_weights()
    # The guards reject fewer of the rows that they were fitted to than of new rows.
    observed_rate = np.average(decisions.reason == OUT_OF_DISTRIBUTION, weights=weights)
    guarded_coverage = coverage / (1 - max(guard_rejection_rate - observed_rate, 0))
    passed_share = np.average(compute_passed_mask(decisions), weights=weights)
    if coverage > _MAX_GUARDED_COVERAGE or (
        guarded_coverage > passed_share >= coverage - observed_rate
    ):
        policy, guarded_coverage = replace(policy, rejects_out_of_distribution=False), coverage
    return replace(policy, thresholds=[_select_coverage_threshold(policy, rows, guarded_coverage)])


def fit_cost_threshold(policy: Policy, rows: LabeledScores, review_cost: float) -> Policy:
    """Return `policy` with the threshold that minimizes the expected cost."""
    class_count = rows.scores.logits.shape[1]
    if policy.cost_matrix is not None:
        threshold = -review_cost
    elif class_count == 1:
        decisions = policy.decide(rows.scores)
        savings = rows.get_weights() * (review_cost - compute_row_losses(decisions, rows.y))
        savings = np.where(compute_passed_mask(decisions), savings, 0)[np.argsort(-decisions.score)]
        threshold = _select_top_threshold(
            decisions.score, int(np.append(0, savings.cumsum()).argmax())
        )
    elif review_cost >= 1 - 1 / class_count - 1e-9:
        threshold = -INFINITY_SENTINEL  # The best guess is never worse than chance.
    else:
        threshold = math.log((1 - review_cost) / review_cost)  # Chow's rule, in log-odds.
    return replace(policy, thresholds=[threshold])
