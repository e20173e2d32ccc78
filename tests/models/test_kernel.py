import numpy as np
from scipy.spatial.distance import cdist
from support.keras_models import X

from keras_risan.models.kernel import KernelMachine


def test_outputs_average_the_kernel_expansions_of_the_members():
    support, offsets = X[:7], np.array([[0.1, 0.4], [-0.3, 0.2]])
    coefficients = np.random.default_rng(0).normal(size=(2, 7))
    model = KernelMachine.from_solution(support, coefficients, offsets, 0.5, 1.0, 0.2, ["a", "b"])
    outputs = model.predict(X[7:50])
    expected = np.exp(-0.5 * cdist(X[7:50], support, "sqeuclidean")) @ coefficients.mean(0) - 0.1
    np.testing.assert_allclose(outputs["f"], expected, atol=1e-5)
    np.testing.assert_array_equal(outputs["abstain"], np.abs(expected) <= 0.3)
