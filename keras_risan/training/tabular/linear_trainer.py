"""Train the additive member: an L2-regularized multinomial logistic regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, sparse, special

from keras_risan.predictors.tabular.features import compute_dense_features, find_category_indices
from keras_risan.predictors.tabular.linear import LinearMember
from keras_risan.predictors.tabular.member import Arrays
from keras_risan.training.tabular.feature_fitting import (
    TableLayout,
    fit_category_terms,
    fit_dense_features,
    get_feature_slots,
)
from keras_risan.training.tabular.member_trainer import FoldModel, MemberTrainer
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.types import Array

_BINS = 8
_PENALTIES, _BIAS_PENALTY = (100.0, 20.0, 4.0, 0.8, 0.16), 0.01
_MAX_ITERATIONS = 25  # Per penalty; each fit starts from the previous solution.
_MAX_PARAMETERS = 2**22
_MAX_VALUES, _VALUES_PER_LOGIT = 2**25, 16  # Bounds the memory and the time of an iteration.


@dataclass(frozen=True)
class _Design:
    """Labeled rows. A weight matrix has rows for the bias, then `dense`, then `one_hot`."""

    dense: Array
    one_hot: sparse.csr_array
    y: Array
    class_count: int

    def split_weights(self, weights: Array) -> list[Array]:
        return np.split(weights.astype("float32"), [1, 1 + self.dense.shape[1]])

    def compute_loss(self, weights: Array) -> tuple[float, Array]:
        """Return the summed cross-entropy and its gradient. Missing first classes have logit 0."""
        bias, kernel, category_weights = self.split_weights(weights)
        logits, width = np.zeros((self.class_count, len(self.y)), "float32"), weights.shape[1]
        logits[-width:] = (self.dense @ kernel + self.one_hot @ category_weights + bias).T
        logs, rows = special.log_softmax(logits, axis=0), np.arange(len(self.y))
        errors = np.exp(np.maximum(logs, -25))  # Denormal numbers are slow.
        errors[self.y, rows] -= 1
        errors = errors[-width:].T
        gradient = np.vstack([errors.sum(axis=0), self.dense.T @ errors, self.one_hot.T @ errors])
        return -float(logs[self.y, rows].sum(dtype=float)), gradient

    def minimize_loss(self, initial_weights: Array, penalty: float) -> Array:
        squares = np.einsum("ij,ij->j", self.dense, self.dense)
        curvatures = 0.1 * np.concatenate([[len(self.y)], squares, self.one_hot.sum(axis=0)])
        penalties = np.append(_BIAS_PENALTY, np.full(len(curvatures) - 1, penalty))[:, None]
        scales = (curvatures[:, None] + penalties) ** -0.5  # A diagonal preconditioner.

        def compute_objective(flat: Array) -> tuple[float, Array]:
            weights = flat.reshape(initial_weights.shape) * scales
            loss, gradient = self.compute_loss(weights)
            decay = penalties * weights
            return loss + float((decay * weights).sum()) / 2, ((gradient + decay) * scales).ravel()

        options = {"maxiter": _MAX_ITERATIONS, "maxcor": 5, "ftol": 1e-4}
        start = (initial_weights / scales).ravel()
        solution = optimize.minimize(
            compute_objective, start, (), "L-BFGS-B", True, options=options
        )
        return np.asarray(solution.x.reshape(initial_weights.shape) * scales)


class LinearTrainer(MemberTrainer):
    """Follows the regularization path until the validation loss stops falling."""

    name = "linear"

    def __init__(self, data: TrainingData) -> None:
        super().__init__(data)
        layout = TableLayout.from_data(data)
        self._arrays = fit_dense_features(data, replace(layout, categories=layout.dates[:0]), _BINS)
        self._arrays |= fit_category_terms(data, layout.categories)
        dense_count = len(get_feature_slots(self._arrays))
        width = 1 if self.class_count == 2 else self.class_count
        self._shape = (1 + dense_count + len(self._arrays["keys"]), width)
        row_values = dense_count + len(self._arrays["term_offsets"]) + _VALUES_PER_LOGIT * width
        self._max_rows = _MAX_VALUES // row_values

    @classmethod
    def create_all(cls, data: TrainingData) -> list[Self]:
        trainers = super().create_all(data)
        return [trainer for trainer in trainers if np.prod(trainer._shape) <= _MAX_PARAMETERS]

    @classmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        return TableLayout.from_data(data).column_count > 0

    def _build_design(self, indices: Array, seed: int) -> _Design:
        indices = np.sort(np.random.default_rng(seed).permutation(indices)[: self._max_rows])
        x = self.data.x[indices]
        keys = find_category_indices(np, x, self._arrays)
        one_hot = sparse.csr_array(
            (np.ones(keys.size, "float32"), keys.ravel(), np.arange(len(x) + 1) * keys.shape[1]),
            (len(x), len(self._arrays["keys"])),
        )
        dense = compute_dense_features(np, x, self._arrays)
        return _Design(dense, one_hot, self.data.y[indices], self.class_count)

    def fit_fold(self, training: Array, validation: Array, seed: int) -> FoldModel:
        design, validation_design = (
            self._build_design(rows, seed) for rows in (training, validation)
        )
        best_weights, best_loss = np.zeros(self._shape), np.inf
        for penalty in _PENALTIES:
            weights = design.minimize_loss(best_weights, penalty)
            loss = validation_design.compute_loss(weights)[0]
            if not loss < best_loss:
                break
            best_weights, best_loss = weights, loss
        padding = ((0, 0), (self.class_count - self._shape[1], 0))
        bias, kernel, category_weights = design.split_weights(np.pad(best_weights, padding))
        return FoldModel({"bias": bias[0], "kernel": kernel, "category_weights": category_weights})

    def build_member(self, folds: Sequence[Arrays]) -> LinearMember:
        weights = {name: np.mean([fold[name] for fold in folds], axis=0) for name in folds[0]}
        return LinearMember({}, self._arrays | weights)
