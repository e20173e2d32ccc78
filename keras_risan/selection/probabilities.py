"""Probability calibration: temperature scaling, and a model of the top class being correct."""

from dataclasses import replace
from typing import Any

import numpy as np

from keras_risan.selection.array_ops import compute_top_class
from keras_risan.selection.intervals import compute_effective_size
from keras_risan.selection.policy import Policy, compute_passed_mask
from keras_risan.selection.scores import LabeledScores, Ranking
from keras_risan.utils.types import Array

# Prior precisions, in units of one row's log-likelihood. They matter only with few rows.
_BIAS_PRECISION = 10.0
_BLEND_PRECISION = 10.0
_SCALE_PRECISION = 0.01


def _fit_softmax(
    features: Array,
    y: Array,
    row_weights: Array,
    prior_mean: Array,
    prior_precision: Array,
    noise: tuple[Any, float],
) -> tuple[Array, Array]:
    """Return the positive weights and the biases of `softmax(features @ weights + bias)`.

    `features` is (rows, classes, inputs). The Gaussian prior covers the weights and then the
    biases; an infinite precision fixes a value. A class of true probability p is observed as the
    label with probability `noise[0] + noise[1] * p`.
    """
    from scipy.optimize import minimize
    from scipy.special import softmax

    row_count, class_count, input_count = features.shape
    sample_size = compute_effective_size(row_weights)
    # Platt's smoothed targets keep the fit finite when no row is misclassified.
    targets = np.full((row_count, class_count), 1 / (sample_size + 2) / (class_count - 1))
    targets[np.arange(row_count), y] = 1 - 1 / (sample_size + 2)
    targets *= (row_weights * sample_size / row_weights.sum())[:, None]
    is_fixed = np.isinf(prior_precision)
    precision = np.where(is_fixed, 0, prior_precision)

    def compute_objective(theta: Array) -> tuple[float, Array]:
        true = softmax(features @ theta[:input_count] + theta[input_count:], axis=1)
        observed = noise[0] + noise[1] * true + 1e-300
        responsibilities = targets * noise[1] * true / observed
        logit_gradient = true * responsibilities.sum(axis=1, keepdims=True) - responsibilities
        gradient = np.append(np.tensordot(logit_gradient, features, 2), logit_gradient.sum(axis=0))
        deviation = theta - prior_mean
        loss = -(targets * np.log(observed)).sum() + (precision * deviation**2).sum() / 2
        return loss / sample_size, (gradient + precision * deviation) / sample_size

    bounds = [
        (mean, mean) if fixed else (1e-3 * mean if index < input_count else None, None)
        for index, (mean, fixed) in enumerate(zip(prior_mean, is_fixed, strict=True))
    ]
    theta = minimize(compute_objective, prior_mean, jac=True, method="L-BFGS-B", bounds=bounds).x
    return theta[:input_count], theta[input_count:]


def _compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float)))) or 1.0


def _fit_class_logits(policy: Policy, rows: LabeledScores, ranking: Ranking) -> Policy:
    """Fit a temperature; for a blend, also the auxiliary head's weight and a bias per class."""
    logits, auxiliary = rows.scores.logits, rows.scores.auxiliary
    class_count, noise = logits.shape[1], policy.point.label_noise
    is_blend = ranking == "blend"
    heads = [logits, auxiliary] if is_blend and auxiliary is not None else [logits]
    heads = [head - head.mean(axis=1, keepdims=True) for head in heads]
    scales = np.array([_compute_rms(head) for head in heads])
    bias_precision = _BIAS_PRECISION if is_blend else np.inf
    weights, bias = _fit_softmax(
        np.stack(heads, axis=-1) / scales,
        rows.y,
        rows.get_weights(),
        prior_mean=np.append(np.full(len(heads), 1 / len(heads)), np.zeros(class_count)),
        prior_precision=np.array([_SCALE_PRECISION] * len(heads) + [bias_precision] * class_count),
        noise=(noise / (class_count - 1), 1 - noise * class_count / (class_count - 1)),
    )
    head_weights = [*(weights / scales).tolist(), 0.0][:2]
    return replace(policy, head_weights=head_weights, class_bias=bias.tolist())


def _fit_confidence(policy: Policy, rows: LabeledScores, ranking: Ranking) -> Policy:
    """Fit the log-odds that the top class is correct, increasing in each score that may rank."""
    guess, log_odds, other_shares = compute_top_class(np, policy.compute_class_logits(rows.scores))
    margin = rows.scores.margin[:, policy.band].astype(float)
    # Logits with a large offset leave nearly constant log-odds after temperature scaling. They are
    # then centered and rescaled, so that the prior does not hold the slope at 1.
    odds_scale = min(_compute_rms(log_odds - log_odds.mean(dtype=float)), 1.0)
    odds_scale = max(odds_scale, 1e-4 * _compute_rms(log_odds))  # Not below float32 rounding.
    centers = np.array([(1 - odds_scale) * log_odds.mean(dtype=float), margin.mean()])
    scales = np.array([odds_scale, _compute_rms(margin - margin.mean())])
    features = np.zeros((len(rows), 2, 2))
    features[:, 1] = (np.column_stack([log_odds, margin]) - centers) / scales
    identity = [odds_scale, 0, 0, centers[0]]
    prior_mean, prior_precision = {
        "margin": ([0, 1, 0, 0], [np.inf, _SCALE_PRECISION, np.inf, _SCALE_PRECISION]),
        "softmax": (identity, [_BLEND_PRECISION, np.inf, np.inf, _BLEND_PRECISION]),
        "blend": (identity, [_BLEND_PRECISION, _BLEND_PRECISION, np.inf, _BLEND_PRECISION]),
    }[ranking]
    noise = policy.point.label_noise
    noise_match_probability = noise / (other_shares.shape[1] - 1)
    weights, bias = _fit_softmax(
        features,
        (guess == rows.y).astype(int),
        rows.get_weights(),
        np.array(prior_mean, float),
        np.array(prior_precision),
        noise=(np.array([noise, noise_match_probability]), 1 - noise - noise_match_probability),
    )
    weights = weights / scales
    return replace(policy, score_weights=[*weights.tolist(), float(bias[1] - weights @ centers)])


def fit_probabilities(
    policy: Policy, rows: LabeledScores, ranking: Ranking, keeps_ranking: bool = False
) -> Policy:
    """Return `policy` with its logit and confidence weights fitted to the rows that pass guards.

    With `keeps_ranking` and a "softmax" ranking, the labels change neither the guesses nor the
    order of the rows. For regression, the margin is standardized. If no row passes, `policy` is
    returned unchanged.
    """
    rows = rows[compute_passed_mask(policy.decide(rows.scores))]
    if not len(rows):
        return policy
    if rows.scores.logits.shape[1] == 1:
        margin = rows.scores.margin[:, policy.band].astype(float)
        scale = 1 / _compute_rms(margin - margin.mean())
        return replace(policy, score_weights=[0.0, scale, float(-scale * margin.mean())])
    if not keeps_ranking:
        policy = _fit_class_logits(policy, rows, ranking)
    return _fit_confidence(policy, rows, ranking)
