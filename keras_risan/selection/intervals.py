"""Confidence bounds for a proportion, with exact, grouped or weighted samples."""

import numpy as np

from keras_risan.utils.types import Array


def compute_upper_bound(count: float, total: float, delta: float) -> float:
    """Return the one-sided Clopper-Pearson upper bound at confidence `1 - delta`."""
    from scipy.special import betaincinv

    return float(betaincinv(count + 1, total - count, 1 - delta)) if count < total else 1.0


def compute_lower_bound(count: float, total: float, delta: float) -> float:
    """Return the one-sided Clopper-Pearson lower bound at confidence `1 - delta`."""
    return 1 - compute_upper_bound(total - count, total, delta)


def compute_interval(count: float, total: float) -> list[float]:
    """Return the 95% Clopper-Pearson interval."""
    return [compute_lower_bound(count, total, 0.025), compute_upper_bound(count, total, 0.025)]


def compute_effective_size(weights: Array) -> float:
    """Return Kish's effective sample size of independent units with these weights."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def compute_effective_counts(is_event: Array, groups: Array, weights: Array) -> tuple[float, float]:
    """Return the events and size of an independent sample that is as precise as these rows.

    This is Korn and Graubard's effective sample size, from the cluster-robust variance. For
    independent rows of equal weight it is the actual count.
    """
    from scipy.special import ndtri, stdtrit

    if not len(is_event):
        return 0.0, 0.0
    indices = np.unique(groups, return_inverse=True)[1]
    group_weights = np.bincount(indices, weights)
    group_count = len(group_weights)
    if group_count == len(is_event) and not np.ptp(weights):
        return float(is_event.sum()), float(len(is_event))
    share = float(np.average(is_event, weights=weights))
    if group_count == 1 or is_event.all() or not is_event.any():
        size = compute_effective_size(group_weights)  # As if each group's rows were identical.
    else:
        residuals = np.bincount(indices, weights * (is_event - share)) / weights.sum()
        variance = np.square(residuals).sum() * group_count / (group_count - 1)
        size = min(share * (1 - share) / max(variance, 1e-300), compute_effective_size(weights))
        size *= float(ndtri(0.975) / stdtrit(group_count - 1, 0.975)) ** 2
    return share * size, size


def compute_share_interval(is_event: Array, groups: Array, weights: Array) -> list[float]:
    """Return the 95% interval of the weighted share of `is_event`, allowing for `groups`."""
    return compute_interval(*compute_effective_counts(is_event, groups, weights))


def compute_mean_interval(values: Array, groups: Array, weights: Array) -> list[float] | None:
    """Return the cluster-robust 95% t interval of a nonnegative mean, or None with one group."""
    from scipy.special import stdtrit

    codes, indices = np.unique(groups, return_inverse=True)
    if len(codes) < 2:
        return None
    mean = float(np.average(values, weights=weights))
    residuals = np.bincount(indices, weights * (values - mean)) / weights.sum()
    variance = np.square(residuals).sum() * len(codes) / (len(codes) - 1)
    half_width = float(stdtrit(len(codes) - 1, 0.975) * np.sqrt(variance))
    return [max(mean - half_width, 0.0), mean + half_width]
