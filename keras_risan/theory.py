"""Chow's rule and RISAN's three theorems, in a form that can be checked numerically."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_risan.losses import double_sigmoid
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array


def chow_rule(posteriors: ArrayLike, d: float) -> Array:
    """Return the Bayes decision (Eq. 2): the top class if it exceeds `1 - d`, else -1."""
    p = np.asarray(posteriors)
    return np.where(p.max(axis=-1) > 1 - d, p.argmax(axis=-1), -1)


def compute_surrogate_risk(
    f: ArrayLike, eta: ArrayLike, rho: float, d: float, gamma: float = 1.0
) -> Array:
    """Return the expected double sigmoid loss of `f` where the positive posterior is `eta`."""
    f, eta = np.asarray(f, float), np.asarray(eta, float)
    positive, negative = (
        keras.ops.convert_to_numpy(double_sigmoid(z, rho, d, gamma)) for z in (f, -f)
    )
    return np.asarray(eta * positive + (1 - eta) * negative)


def compute_band_edge_posterior(d: float, rho: float, gamma: float = 1.0) -> float:
    """Return the posterior above which the minimizer of the loss answers.

    It tends to `1 - d` only as rho grows, so Theorem 1 is a limit and a finite band rejects too little.
    """
    return 1 - d - (1 - 2 * d) / (1 + math.cosh(gamma * rho) ** 2)


def compute_psi(theta: ArrayLike, d: float, rho: float) -> Array:
    """Return Theorem 2's transform, as the appendix prints it, for gamma = 1.

    It jumps at `theta = 1 - 2d`, and the theorem fails with it. Use `compute_excess_risk_bound`.
    """
    theta, zeta = np.asarray(theta, float), math.tanh(rho / 2)
    with np.errstate(invalid="ignore", divide="ignore"):
        t = (1 - 2 * d) - np.sqrt((1 - 2 * d) ** 2 - theta**2)
        first = (theta + 1 - 2 * d) / 2 * (t + zeta**2 * theta) / (zeta * theta + t * zeta)
        second = (theta + 2 * d - 1) / 2 * (t - zeta**2 * theta) / (zeta * theta - t * zeta)
    inner = np.where(theta < 1 - 2 * d, first + second, theta)
    return np.where(theta == 0, 0.0, inner + (2 * d - 1) * zeta)


def compute_excess_risk_bound(
    surrogate_excess: ArrayLike, d: float, rho: float, gamma: float = 1.0
) -> Array:
    """Return a bound on the excess 0-d-1 risk, verified numerically but not proven.

    `surrogate_excess` is measured from the best `f` at this `rho`.
    """
    return np.asarray(np.add(surrogate_excess, (1 - 2 * d) * (1 - math.tanh(gamma * rho / 2))))


def extract_relu_weights(layers: Iterable[Any]) -> list[Array]:
    """Return a stack of `Dense` layers as the matrices, (outputs, inputs), of Theorem 3's network.

    That network has no biases or batch norm. So a constant input of 1 is carried through every
    layer, and each batch norm is merged into the layer after it.
    """
    matrices: list[Array] = []
    scale, shift = np.ones(1), np.zeros(1)
    for layer in layers:
        weights = layer.get_weights()
        if isinstance(layer, keras.layers.BatchNormalization):
            scale = weights[0] / np.sqrt(weights[3] + layer.epsilon)
            shift = weights[1] - weights[2] * scale
        elif isinstance(layer, keras.layers.Dense):
            kernel, bias = weights
            rows = np.column_stack([kernel.T * scale, bias + (kernel.T * shift).sum(axis=1)])
            matrices.append(np.vstack([rows, np.eye(rows.shape[1])[-1]]))
            scale, shift = np.ones(1), np.zeros(1)
        elif weights:
            raise RisanError(f"Theorem 3 covers dense networks only, not {type(layer).__name__}.")
    return [*matrices[:-1], matrices[-1][:-1]]


def compute_generalization_bound(
    weights: Sequence[Array],
    x: Array,
    empirical_risk: float,
    rho: float,
    delta: float = 0.05,
    gamma: float = 1.0,
    p: float = 2.0,
    q: float = 2.0,
) -> float:
    """Return Theorem 3's bound on the double sigmoid risk, valid with probability `1 - delta`.

    Args:
        weights: From `extract_relu_weights`.
        x: The training inputs.
        empirical_risk: The mean double sigmoid loss on them.
        rho: The constant band.
        delta: The probability that the bound fails.
        gamma: The loss's steepness.
        p, q: The norms over a unit's incoming weights, and over the units.
    """
    m, width = len(x), max(len(matrix) for matrix in weights)
    dual = math.inf if p == 1 else p / (p - 1)
    beta = math.prod(float(np.linalg.norm(np.linalg.norm(w, p, axis=1), q)) for w in weights)
    max_input_norm = float(np.linalg.norm(np.column_stack([x, np.ones(m)]), dual, axis=1).max())
    depth = (2 * width ** max(0.0, 1 / dual - 1 / q)) ** (len(weights) - 1)
    confidence = math.sqrt(8 * math.log(4 / delta)) + math.sqrt(2 * math.log(2 / delta))
    return float(
        empirical_risk
        + (gamma * (rho + 2 * beta * max_input_norm * depth) + confidence) / math.sqrt(m)
    )
