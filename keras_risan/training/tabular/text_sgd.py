"""A linear classifier on sparse unit-length rows, fitted by SGD with feature dropout."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from keras_risan.utils.types import Array

_KEEP_PROBABILITY = 0.35
_SOFTMAX_RATE, _SOFTMAX_MARGIN = 8.0, 2.0
_HINGE_RATE, _HINGE_MARGIN = 0.12, 2.0
_SOFTMAX_WEIGHT, _HINGE_WEIGHT = 0.3, 3.5  # Each gives about half of a calibrated logit.
_MAX_CURVATURE = 1.8 / _HINGE_RATE  # A quadratic loss diverges when rate * curvature exceeds 2.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 256
_MIN_EPOCHS, _MAX_EPOCHS = 3, 16
_WORK_BUDGET = 5e9  # Nonzero entries times classes, over all epochs.


def _estimate_row_similarity(matrix: Any) -> float:
    """Return the largest eigenvalue of `matrix.T @ matrix` per row, by power iteration."""
    vector = np.ones(matrix.shape[0], "float32")
    for _ in range(4):
        vector = matrix @ (matrix.T @ (vector / max(np.linalg.norm(vector), 1e-12)))
    return max(float(np.linalg.norm(vector)) / matrix.shape[0], 1e-6)


def _sample_batch(batch: Any, rng: np.random.Generator) -> tuple[Any, Array]:
    """Return `batch` after dropout, restricted to the columns in use, and those columns."""
    kept = np.flatnonzero(rng.random(batch.nnz, np.float32) < _KEEP_PROBABILITY)
    indices = batch.indices[kept].astype(np.intp)
    is_used = np.zeros(batch.shape[1], bool)
    is_used[indices] = True
    columns = np.flatnonzero(is_used)
    positions = np.empty(batch.shape[1], "int32")
    positions[columns] = np.arange(len(columns))
    values = batch.data[kept] * (1 / np.float32(_KEEP_PROBABILITY))
    offsets = np.searchsorted(kept, batch.indptr).astype("int32")
    shape = (batch.shape[0], len(columns))
    return sparse.csr_array((values, positions[indices], offsets), shape), columns


def _compute_scaled_gradients(outputs: Array, y: Array) -> Array:
    """Return each head's loss gradient with respect to `outputs`, times its learning rate."""
    logits, margins = np.split(outputs, 2, axis=1)
    targets = (np.arange(len(y)), y)
    logits[targets] -= _SOFTMAX_MARGIN
    softmax_gradients = softmax(logits, axis=1)
    softmax_gradients[targets] -= 1
    hinge_gradients = np.maximum(margins, 0)
    hinge_gradients[targets] = np.minimum(margins[targets] - _HINGE_MARGIN, 0)
    return np.hstack([_SOFTMAX_RATE * softmax_gradients, _HINGE_RATE * hinge_gradients])


def fit_sparse_classifier(
    matrix: Any, y: Array, rows: Array, class_count: int, rate_scale: float, seed: int
) -> Array:
    """Return weights of shape (features, classes), fitted to `matrix[rows]` and `y[rows]`.

    They are the sum of a softmax head and a one-versus-rest squared hinge head, which make
    different errors. The learning rate decays linearly to zero.

    Args:
        matrix: CSR features, with rows of at most unit length.
        y: The class index of each row of `matrix`.
        rows: The indices of the training rows.
        class_count: The number of classes.
        rate_scale: Multiplies the learning rate. A lower value regularizes more.
        seed: Seeds the batch order and the dropout.
    """
    rng = np.random.default_rng(seed)
    # Similar rows add their gradients, so they need smaller batches or a lower rate.
    similarity = _estimate_row_similarity(matrix[rng.permutation(rows)[:1_000]])
    batch_size = min((_MAX_CURVATURE - 1 / _KEEP_PROBABILITY) / similarity, len(rows) / 8)
    batch_size = int(np.clip(batch_size, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE))
    rate_scale *= min(1, _MAX_CURVATURE / (batch_size * similarity + 1 / _KEEP_PROBABILITY))
    epoch_work = max(matrix.nnz, 1) * (class_count + 10)
    epochs = int(np.clip(_WORK_BUDGET / epoch_work, _MIN_EPOCHS, _MAX_EPOCHS))
    order = np.concatenate([rng.permutation(rows) for _ in range(epochs)])

    weights = np.zeros((matrix.shape[1], 2 * class_count), "float32")
    for start in range(0, len(order), batch_size):
        indices = order[start : start + batch_size]
        batch, columns = _sample_batch(matrix[indices], rng)
        active_weights = weights[columns]
        gradients = _compute_scaled_gradients(batch @ active_weights, y[indices])
        active_weights -= batch.T @ (gradients * (rate_scale * (1 - start / len(order))))
        weights[columns] = active_weights
    return _SOFTMAX_WEIGHT * weights[:, :class_count] + _HINGE_WEIGHT * weights[:, class_count:]
