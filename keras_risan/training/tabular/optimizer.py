"""The optimizer of `Perceptron`: Muon for the hidden kernels, and Adam for the other parameters."""

import numpy as np

from keras_risan.utils.types import Array

_BETA_1, _BETA_2 = 0.9, 0.99
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 3
_MUON_SCALE = 0.4
_FLOOR = 1e-18  # Keeps decaying values above the denormal range, where arithmetic is slow.


def orthogonalize(matrix: Array) -> Array:
    """Return `matrix` with its singular values moved toward 1, by Newton-Schulz iterations.

    The iterations run on the smaller Gram matrix, so only two products involve the longer side.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalize(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + 1e-12)
    gram, identity = matrix.T @ matrix, np.eye(matrix.shape[1], dtype=matrix.dtype)
    constant, linear, quadratic = _NEWTON_SCHULZ_COEFFICIENTS
    transform = identity
    for step in range(_NEWTON_SCHULZ_STEPS):
        factor = constant * identity + linear * gram + quadratic * (gram @ gram)
        transform = transform @ factor if step else factor
        if step < _NEWTON_SCHULZ_STEPS - 1:
            gram = factor @ gram @ factor
    return np.asarray(matrix @ transform)


class Muon:
    """Orthogonalized Nesterov momentum, which suits the strongly correlated ramp features."""

    def __init__(self, kernel: Array) -> None:
        self._kernel, self._momentum = kernel, np.zeros_like(kernel)

    def apply_gradient(self, gradient: Array, learning_rate: float) -> None:
        self._momentum *= _BETA_1
        self._momentum += gradient + _FLOOR
        update = orthogonalize(gradient + _BETA_1 * self._momentum)
        self._kernel -= update * (learning_rate * _MUON_SCALE * max(update.shape) ** 0.5)


class Adam:
    """Adam on one flat array of parameters."""

    def __init__(self, parameters: Array) -> None:
        self._parameters, self._step = parameters, 0
        self._mean, self._variance = np.zeros_like(parameters), np.zeros_like(parameters)

    def apply_gradient(self, gradient: Array, learning_rate: float) -> None:
        self._step += 1
        gradient = gradient + _FLOOR
        self._mean *= _BETA_1
        self._mean += gradient
        self._variance *= _BETA_2
        self._variance += np.square(gradient, out=gradient)
        correction = (1 - _BETA_1) / (1 - _BETA_1**self._step)
        correction /= ((1 - _BETA_2) / (1 - _BETA_2**self._step)) ** 0.5
        update = self._mean / (np.sqrt(self._variance) + 1e-9)
        update *= learning_rate * correction
        self._parameters -= update
