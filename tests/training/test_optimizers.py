from dataclasses import replace

import keras
import numpy as np
import pytest

from keras_risan.training.optimizers import Muon, compute_plateau_rate, copy_optimizer
from keras_risan.training.paper_recipes import PAPER_RECIPES

RECIPE = PAPER_RECIPES["cifar"]


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1.0] * 20, 0.1),
        ([1.0] * 21, 0.05),
        ([1.0] * 41, 0.025),
        (1 - 1e-6 * np.arange(21), 0.05),
        (1 - 1e-3 * np.arange(24), 0.1),
        (1 - 1e-3 * np.arange(50), 0.025),
        ([1.0] * 999, 1e-5),
    ],
    ids=["short", "plateau", "twice", "below min_delta", "falling", "max_period", "floor"],
)
def test_plateau_schedule_halves_the_rate(losses, expected):
    assert compute_plateau_rate(RECIPE, losses) == pytest.approx(expected)


def test_plateau_schedule_never_halves_a_falling_loss_without_max_period():
    assert compute_plateau_rate(replace(RECIPE, max_period=0), 1 - 1e-3 * np.arange(250)) == 0.1


def test_muon_steps_along_the_orthogonalized_gradient_from_a_normalized_kernel():
    rng = np.random.default_rng(0)
    kernel, gradient = rng.normal(size=(2, 3, 3, 8, 4)).astype("float32")
    variable = keras.Variable(kernel)
    Muon(0.1, "float32").apply([keras.ops.convert_to_tensor(gradient)], [variable])
    step = (kernel * 2 / np.linalg.norm(kernel) - variable.numpy()).reshape(-1, 4) / 0.1
    left, _, right = np.linalg.svd(gradient.reshape(-1, 4), full_matrices=False)
    np.testing.assert_allclose(left.T @ step @ right.T, np.eye(4), atol=0.35)


def test_copy_optimizer_scales_the_rate_and_keeps_the_rest():
    copy = copy_optimizer(keras.optimizers.SGD(0.4, momentum=0.7), 0.5)
    assert (float(copy.learning_rate), copy.momentum) == pytest.approx((0.2, 0.7))
