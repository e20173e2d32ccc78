import numpy as np
import pytest
from support.synthetic import make_logistic_data

from keras_risan.training.svm import dh_svm, sdr_svm
from keras_risan.training.svm.solver import compute_squared_distances

X, Y, _ = make_logistic_data(100)
KERNEL, SIGNS = np.exp(-0.5 * compute_squared_distances(X)), 2.0 * Y - 1


def test_double_hinge_matches_hand_values():
    assert dh_svm.compute_outer_hinge(0.2) == pytest.approx(2.502012)
    actual = dh_svm.compute_double_hinge(np.array([3, 0, -1]), 0.2)
    np.testing.assert_allclose(actual, [0, 0.500402, 1.300402], atol=1e-6)


def test_double_ramp_matches_hand_values():
    actual = sdr_svm.compute_double_ramp(np.array([9, 0, -9]), 2.0, 0.2)
    np.testing.assert_allclose(actual, [0, 0.4, 2])


@pytest.mark.parametrize("d", [0.05, 0.2, 0.5])
def test_dh_svm_primal_equals_its_dual(d):
    c = 10.0
    weights, bias, _ = dh_svm.solve_problem(KERNEL, SIGNS, d, 1 / (c * d * len(Y)))
    half_norm = weights @ KERNEL @ weights / 2
    primal = half_norm + c * dh_svm.compute_double_hinge(SIGNS * (KERNEL @ weights + bias), d).sum()
    multipliers = dh_svm.solve_dual(KERNEL, SIGNS, d, c)[0]
    dual = dh_svm.compute_outer_hinge(d) * multipliers.sum() - half_norm
    assert primal == pytest.approx(dual, rel=1e-5)


def test_sdr_svm_objective_never_increases():
    objectives = [
        0.001 * np.abs(weights).sum()
        + sdr_svm.compute_double_ramp(SIGNS * (KERNEL @ weights + bias), rho, 0.2).mean()
        for weights, bias, rho in sdr_svm.iterate_solutions(KERNEL, SIGNS, 0.2, 0.001)
    ]
    assert len(objectives) > 1
    assert (np.diff(objectives) <= 1e-7).all()
