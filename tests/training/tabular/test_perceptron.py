import numpy as np

from keras_risan.training.tabular.optimizer import orthogonalize
from keras_risan.training.tabular.perceptron import Perceptron


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    network = Perceptron([4, 6, 5, 3], np.array([0, 0, 1, 2]), 0.0, 2.0, rng)
    parameters = network._weights.flat
    parameters += rng.normal(0, 0.1, len(parameters))
    features, y = rng.normal(size=(7, 4)), rng.integers(0, 3, 7)
    expected = np.empty(len(parameters))
    for index, value in enumerate(parameters.copy()):
        losses = []
        for step in (1e-4, -1e-4, 0.0):
            parameters[index] = value + step
            losses.append(network.compute_gradients(features, y))
        expected[index] = (losses[0] - losses[1]) / 2e-4
    np.testing.assert_allclose(network._gradients.flat, expected, atol=1e-3)


def test_orthogonalize_equalizes_the_singular_values():
    matrix = np.random.default_rng(0).normal(size=(4, 50)) * [[1], [2], [5], [10]]
    singular_values = np.linalg.svdvals(orthogonalize(matrix))
    np.testing.assert_allclose(singular_values, 1, atol=0.35)
