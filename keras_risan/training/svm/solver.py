"""The interface of the SVM solvers, and the selection of their hyperparameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from keras_risan import metrics
from keras_risan.utils.types import Array

_GAMMA_MULTIPLIERS = (0.25, 1.0, 4.0)  # Divided by the mean squared distance between rows.


class Solution(NamedTuple):
    """`f = kernel @ weights + bias`, abstaining where `|f| <= rho`."""

    weights: Array
    bias: float
    rho: float


def compute_squared_distances(x: Array) -> Array:
    return np.asarray(cdist(x, x, "sqeuclidean"))


@dataclass(frozen=True)
class Solver:
    """`solve(kernel, signs, d, regularization)`, and the regularization strengths to try."""

    solve: Callable[[Array, Array, float, float], Solution]
    regularizations: Sequence[float]

    def fit_and_decide(
        self, kernel: Array, signs: Array, is_test: Array, d: float, regularization: float
    ) -> tuple[Array, Array]:
        """Fit on the other rows, and return the error mask and the abstention mask of `is_test`."""
        training_kernel = kernel[np.ix_(~is_test, ~is_test)]
        weights, bias, rho = self.solve(training_kernel, signs[~is_test], d, regularization)
        f = kernel[np.ix_(is_test, ~is_test)] @ weights + bias
        return (f > 0) != (signs[is_test] > 0), np.abs(f) <= rho

    def select_hyperparameters(
        self, distances: Array, signs: Array, folds: Array, d: float
    ) -> tuple[float, float]:
        """Return the kernel's gamma and the regularization of least cross-validated 0-d-1 risk."""

        def compute_risk(candidate: tuple[float, float]) -> float:
            kernel = np.exp(-candidate[0] * distances)
            outcomes = [
                self.fit_and_decide(kernel, signs, folds == fold, d, candidate[1])
                for fold in np.unique(folds)
            ]
            is_error, abstain = np.concatenate(outcomes, axis=1)
            return metrics.cost_risk(is_error, abstain, d)

        scale = float(distances.mean()) or 1.0
        candidates = [
            (multiplier / scale, regularization)
            for multiplier in _GAMMA_MULTIPLIERS
            for regularization in self.regularizations
        ]
        return min(candidates, key=compute_risk)
