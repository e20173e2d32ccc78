"""Fit RISAN's heads to the members' out-of-fold logits, and select the members."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize, special

from keras_risan.predictors.tabular.heads import combine_logits, compute_band_features, stack_logits
from keras_risan.utils.types import Array

_MAX_VALUES = 2**21
# Gaussian priors, in units of one row's loss. They matter only with few rows.
_WEIGHT_PRIOR, _BIAS_PRIOR, _BAND_PRIOR = 5.0, 10.0, 20.0
# f trains at the cost where abstaining gains nothing, so that it cannot collapse to rejecting all.
_F_COST, _F_RHO, _F_GAMMA = 0.5, 0.5, 2.0
_ALPHA = 0.5  # The double sigmoid's share of the loss of f; cross-entropy has the rest.
_BAND_GAMMA = 10.0  # With f fixed, a gentle sigmoid would make the widest band the cheapest.


def compute_double_sigmoid(
    z: Array, rho: Array | float, cost: float, gamma: float
) -> tuple[Array, Array, Array]:
    """Return `losses.double_sigmoid`, and its derivatives with respect to `z` and to `rho`."""
    rejected, wrong = special.expit(gamma * (rho - z)), special.expit(-gamma * (z + rho))
    rejected_slope = 2 * cost * gamma * rejected * (1 - rejected)
    wrong_slope = 2 * (1 - cost) * gamma * wrong * (1 - wrong)
    loss = 2 * cost * rejected + 2 * (1 - cost) * wrong
    return loss, -rejected_slope - wrong_slope, rejected_slope - wrong_slope


def _compute_signed_margins(logits: Array, y: Array) -> tuple[Array, Array]:
    """Return half the lead of the true class over its best rival, and that rival."""
    rows, rivals = np.arange(len(y)), logits.copy()
    rivals[y, rows] = -np.inf
    rival = rivals.argmax(axis=0)
    return (logits[y, rows] - logits[rival, rows]) / 2, rival


def _fit_combination(stacked: Array, y: Array, alpha: float = 0.0) -> tuple[Array, Array]:
    """Return nonnegative member weights and class biases.

    They minimize `alpha` times the double sigmoid loss plus `1 - alpha` times the cross-entropy.
    """
    member_count, class_count, row_count = stacked.shape
    rows = np.arange(row_count)
    prior = np.append(np.full(member_count, 1 / member_count), np.zeros(class_count))
    precision = np.repeat([_WEIGHT_PRIOR, _BIAS_PRIOR], [member_count, class_count])

    def compute_objective(parameters: Array) -> tuple[float, Array]:
        logits = combine_logits(np, stacked, *np.split(parameters, [member_count]))
        logs = special.log_softmax(logits, axis=0)
        loss, slopes = -(1 - alpha) * logs[y, rows].sum(), (1 - alpha) * np.exp(logs)
        slopes[y, rows] -= 1 - alpha
        if alpha:
            z, rival = _compute_signed_margins(logits, y)
            losses, z_slopes, _ = compute_double_sigmoid(z, _F_RHO, _F_COST, _F_GAMMA)
            loss += alpha * losses.sum()
            slopes[y, rows] += alpha * z_slopes / 2
            slopes[rival, rows] -= alpha * z_slopes / 2
        gradient = np.append(np.tensordot(stacked, slopes, 2), slopes.sum(axis=1))
        decay = precision * (parameters - prior)
        return loss + decay @ (parameters - prior) / 2, gradient + decay

    bounds = [(1e-3, None)] * member_count + [(None, None)] * class_count
    options = {"maxiter": 50, "ftol": 1e-6}
    solution = optimize.minimize(
        compute_objective, prior, method="L-BFGS-B", jac=True, bounds=bounds, options=options
    ).x
    return solution[:member_count], solution[member_count:] - solution[member_count:].mean()


def _fit_band(z: Array, features: Array, cost: float) -> Array:
    """Return the weights of rho that minimize the double sigmoid loss at `cost`."""
    prior = np.array([special.logit(1 - cost) / 2, 0.0, 0.5])  # Chow's rule, if f is calibrated.

    def compute_objective(weights: Array) -> tuple[float, Array]:
        rho = weights @ features
        losses, _, slopes = compute_double_sigmoid(z, np.maximum(rho, 0), cost, _BAND_GAMMA)
        decay = _BAND_PRIOR * cost * (weights - prior)
        return losses.sum() + decay @ (weights - prior) / 2, features @ (slopes * (rho > 0)) + decay

    return np.asarray(optimize.minimize(compute_objective, prior, method="L-BFGS-B", jac=True).x)


def _stack_sample(member_logits: Sequence[Array], y: Array) -> tuple[Array, Array]:
    """Return the stacked logits and the labels of a bounded sample of the rows with finite logits."""
    rows = np.random.default_rng(0).permutation(len(y))[: _MAX_VALUES // member_logits[0].shape[1]]
    samples = [logits[rows].astype(float) for logits in member_logits]
    is_finite = np.isfinite(samples).all(axis=(0, 2))
    return stack_logits(np, [logits[is_finite] for logits in samples]), y[rows[is_finite]]


def fit_heads(member_logits: Sequence[Array], y: Array, costs: Sequence[float]) -> dict[str, Array]:
    """Return the arrays of `compute_heads`, with one band for each of `costs`."""
    stacked, y = _stack_sample(member_logits, y)
    heads = {}
    heads["auxiliary_weights"], heads["auxiliary_bias"] = _fit_combination(stacked, y)
    heads["f_weights"], heads["f_bias"] = _fit_combination(stacked, y, _ALPHA)
    logits = combine_logits(np, stacked, heads["f_weights"], heads["f_bias"])
    z, features = (
        _compute_signed_margins(logits, y)[0],
        compute_band_features(np, stacked, logits)[1],
    )
    heads["rho_weights"] = np.array([_fit_band(z, features, cost) for cost in costs])
    return {name: array.astype("float32") for name, array in heads.items()}


def select_members(member_logits: Mapping[str, Array], y: Array, min_gain: float) -> list[str]:
    """Return the members that backward elimination keeps.

    A member is dropped if the Brier score without it is higher by less than the share `min_gain`.
    """
    names = list(member_logits)
    stacked, y = _stack_sample(list(member_logits.values()), y)

    def compute_brier_score(subset: list[str]) -> float:
        logits = stacked[[names.index(name) for name in subset]]
        errors = special.softmax(combine_logits(np, logits, *_fit_combination(logits, y)), axis=0)
        errors[y, np.arange(len(y))] -= 1
        return float(np.square(errors).sum())

    selected = names
    # The constant keeps differences of a fraction of one error from counting on a separable table.
    max_score = compute_brier_score(names) * (1 + min_gain) + 0.01 if len(names) > 1 else 0.0
    while len(selected) > 1:
        subsets = [[name for name in selected if name != dropped] for dropped in selected]
        score, subset = min((compute_brier_score(subset), subset) for subset in subsets)
        if score > max_score:
            break
        selected = subset
    return selected
