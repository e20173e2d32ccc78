import math

import keras
import numpy as np
import pytest

from keras_risan import theory
from keras_risan.models import backbones

F = np.linspace(-30, 30, 6001)


def test_chow_rule_abstains_below_one_minus_d():
    assert theory.chow_rule([[0.9, 0.1], [0.3, 0.7], [0.15, 0.85]], 0.2).tolist() == [0, -1, 1]


@pytest.mark.parametrize(("rho", "edge"), [(1, 0.62), (3, 0.794), (6, 0.8)])
def test_theorem_1_is_the_limit_of_a_wide_band(rho, edge):
    assert theory.compute_band_edge_posterior(0.2, rho) == pytest.approx(edge, abs=0.003)
    inside, outside = (
        F[theory.compute_surrogate_risk(F, edge + gap, rho, 0.2).argmin()] for gap in (-0.01, 0.01)
    )
    assert inside < rho < outside


def test_theorem_2_fails_as_printed():
    below, above = theory.compute_psi([0.6 - 1e-9, 0.6], 0.2, 1.0)
    assert abs(above - below) == pytest.approx(0.188, abs=0.002)
    # At a posterior of 0.65 the minimizer answers: no surrogate excess, yet 0.35 - 0.2 of target one.
    assert F[theory.compute_surrogate_risk(F, 0.65, 1.0, 0.2).argmin()] > 1.0
    assert theory.compute_psi(0.15, 0.2, 1.0) > 0.01


@pytest.mark.parametrize("d", [0.05, 0.2, 0.45])
@pytest.mark.parametrize("rho", [0.1, 1.0, 3.0, 8.0])
def test_corrected_bound_holds(d, rho):
    eta = np.linspace(0, 1, 101)[:, None]
    surrogate = theory.compute_surrogate_risk(F, eta, rho, d)
    target = np.where(np.abs(F) <= rho, d, np.where(F > 0, 1 - eta, eta))
    bound = theory.compute_excess_risk_bound(
        surrogate - surrogate.min(axis=1, keepdims=True), d, rho
    )
    assert (target - target.min(axis=1, keepdims=True) <= bound + 1e-5).all()


def test_theorem_3_by_hand():
    # beta = 2 * 3; the longest input, with its constant 1, is 3; the depth term is 2.
    bound = theory.compute_generalization_bound(
        [2 * np.eye(3)[:1], np.array([[3.0]])], np.full((4, 2), 2.0), 0.5, 1.0
    )
    confidence = math.sqrt(8 * math.log(80)) + math.sqrt(2 * math.log(40))
    assert bound == pytest.approx(0.5 + (1 + 2 * 6 * 3 * 2 + confidence) / 2)


def test_extracted_weights_compute_the_network():
    rng = np.random.default_rng(0)
    network = keras.Sequential(
        [keras.Input((3,)), *backbones.mlp((5, 4), batch_norm=True).layers, keras.layers.Dense(1)]
    )
    network.set_weights(
        [rng.uniform(0.1, 1, w.shape) if w.ndim == 1 else w for w in network.get_weights()]
    )
    x = rng.normal(size=(7, 3)).astype("float32")
    *hidden, last = theory.extract_relu_weights(network.layers)
    units = np.column_stack([x, np.ones(7)])
    for matrix in hidden:
        units = np.maximum(units @ matrix.T, 0)
    np.testing.assert_allclose(units @ last.T, network(x), atol=1e-5)
