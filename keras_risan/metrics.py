"""Metrics for selective prediction, in NumPy.

`losses` is each row's loss if it is answered: 0 or 1 for classification, or a squared error.
`weights` optionally gives each row's sample weight, such as its inverse labeling probability.
"""

import numpy as np
from numpy.typing import ArrayLike

from keras_risan.utils.types import Array


def _get_weights(weights: ArrayLike | None, values: ArrayLike) -> Array:
    return np.ones(np.shape(values)) if weights is None else np.asarray(weights, float)


def coverage(abstain: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Return the share of rows that are answered.

    Args:
        abstain: Whether each row is abstained on.
        weights: Sample weights.

    Example:
        >>> coverage([False, False, True, False])
        0.75
    """
    return float(np.average(~np.asarray(abstain, bool), weights=_get_weights(weights, abstain)))


def selective_risk(
    losses: ArrayLike, abstain: ArrayLike, weights: ArrayLike | None = None
) -> float | None:
    """Return the mean loss among answered rows, or None if no row is answered.

    Args:
        losses: Each row's loss if it is answered.
        abstain: Whether each row is abstained on.
        weights: Sample weights.

    Example:
        >>> selective_risk([0, 1, 1], [False, False, True])
        0.5
    """
    is_answered = ~np.asarray(abstain, bool)
    if not is_answered.any():
        return None
    answered_weights = _get_weights(weights, abstain)[is_answered]
    return float(np.average(np.asarray(losses, float)[is_answered], weights=answered_weights))


def cost_risk(
    losses: ArrayLike, abstain: ArrayLike, d: float, weights: ArrayLike | None = None
) -> float:
    """Return the 0-d-1 risk (RISAN's Eq. 1): `d` for each abstention, the loss for each answer.

    Args:
        losses: Each row's loss if it is answered.
        abstain: Whether each row is abstained on.
        d: The cost of one abstention.
        weights: Sample weights.

    Example:
        >>> cost_risk([0, 1], [False, True], d=0.2)
        0.1
    """
    costs = np.where(np.asarray(abstain, bool), d, np.asarray(losses, float))
    return float(np.average(costs, weights=_get_weights(weights, abstain)))


def _accumulate_losses(
    losses: ArrayLike, confidence: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Array]:
    """Return the weights and cumulative losses by falling confidence. Tied rows are averaged."""
    weights = _get_weights(weights, losses)
    _, ties, sizes = np.unique(
        -np.asarray(confidence, float), return_inverse=True, return_counts=True
    )
    mean_losses = np.bincount(ties, weights * np.asarray(losses, float)) / sizes
    mean_weights = np.bincount(ties, weights) / sizes
    return np.repeat(mean_weights, sizes), np.cumsum(np.repeat(mean_losses, sizes))


def risk_coverage_curve(
    losses: ArrayLike, confidence: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Return the coverages and selective risks of answering the 1, 2, ... n most confident rows.

    Args:
        losses: Each row's loss if it is answered.
        confidence: Any score that is higher for rows to answer first.
        weights: Sample weights.
    """
    sorted_weights, total_losses = _accumulate_losses(losses, confidence, weights)
    total_weights = np.cumsum(sorted_weights)
    return total_weights / total_weights[-1], total_losses / total_weights


def risk_at_coverage(
    losses: ArrayLike, confidence: ArrayLike, shares: ArrayLike, weights: ArrayLike | None = None
) -> Array:
    """Return the selective risk of `risk_coverage_curve` at the coverages `shares`."""
    curve = risk_coverage_curve(losses, confidence, weights)
    return np.asarray(np.interp(np.asarray(shares), *curve))


def aurc(losses: ArrayLike, confidence: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Return the area under `risk_coverage_curve`. Lower is better."""
    coverages, risks = risk_coverage_curve(losses, confidence, weights)
    return float(np.diff(coverages, prepend=0) @ risks)


def excess_aurc(
    losses: ArrayLike, confidence: ArrayLike, weights: ArrayLike | None = None
) -> float:
    """Return `aurc` minus that of the optimal ranking."""
    return aurc(losses, confidence, weights) - aurc(losses, -np.asarray(losses, float), weights)


def augrc(losses: ArrayLike, confidence: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Return the area under the generalized risk curve, whose risk is a share of all rows."""
    sorted_weights, total_losses = _accumulate_losses(losses, confidence, weights)
    midpoints = total_losses - np.diff(total_losses, prepend=0) / 2
    return float(sorted_weights @ midpoints / sorted_weights.sum() ** 2)
