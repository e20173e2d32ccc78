"""Factor the first layer of the deployed fold networks through a shared low-rank projection.

The folds learn much the same functions of the columns, and that layer is most of their arithmetic.
"""

import numpy as np

from keras_risan.predictors.tabular.member import Arrays
from keras_risan.predictors.tabular.network import PROJECTION, run_perceptron
from keras_risan.utils.types import Array

_MIN_ROW_COUNT = 2_000
_RANKS = (16, 24, 32, 48, 64, 96, 128, 192)
_MAX_COST_RATIO = 0.7  # Of the first layer's multiplications.
# The squared change of the mean logits, relative to the variance between fold models. The bound on
# each row protects rare categories, which have too little variance to be among the components.
_MAX_MEAN_ERROR, _MAX_ROW_ERROR = 0.01, 0.25


def _compute_centered_logits(features: Array, weights: Arrays) -> Array:
    logits = run_perceptron(np, features, weights)
    return np.asarray(logits - logits.mean(axis=-1, keepdims=True))


def compress_first_layer(weights: Arrays, features: Array) -> Arrays:
    """Return the factorization of lowest rank that preserves the mean logits, or else `weights`.

    Args:
        weights: The arrays of `run_perceptron`, with a leading fold axis.
        features: Rows on which the result is verified. Half of them give the components.
    """
    fold_count, input_count, unit_count = weights["kernel_0"].shape
    width = fold_count * unit_count
    max_rank = _MAX_COST_RATIO * input_count * width / (input_count + width)
    if fold_count < 2 or len(features) < _MIN_ROW_COUNT or max_rank < _RANKS[0]:
        return weights
    kernel = np.concatenate(list(weights["kernel_0"]), axis=1)
    activations = features[::2] @ kernel
    mean = activations.mean(axis=0)
    activations -= mean
    components = np.linalg.eigh(activations.T @ activations).eigenvectors[:, ::-1]
    fold_logits = _compute_centered_logits(features, weights)
    expected, variance = fold_logits.mean(axis=0), fold_logits.var(axis=0, ddof=1).mean()
    for rank in (rank for rank in _RANKS if rank <= max_rank):
        basis = components[:, :rank]
        offset = mean - mean @ basis @ basis.T
        factored = {
            **weights,
            PROJECTION: kernel @ basis,
            "kernel_0": np.stack(np.split(basis.T, fold_count, axis=1)),
            "bias_0": weights["bias_0"] + offset.reshape(fold_count, -1),
        }
        actual = _compute_centered_logits(features, factored).mean(axis=0)
        errors = np.square(actual - expected).mean(axis=1)
        if (
            errors.mean() <= _MAX_MEAN_ERROR * variance
            and errors.max() <= _MAX_ROW_ERROR * variance
        ):
            return factored
    return weights
