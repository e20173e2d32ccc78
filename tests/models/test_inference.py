import keras
import numpy as np
import pytest
from keras import layers
from support.keras_models import X
from support.synthetic import make_patch_images

from keras_risan.backend.hardware import use_dtype_policy
from keras_risan.models import inference
from keras_risan.models.backbones import small_cnn

IMAGES = make_patch_images(8)[0]


def test_float32_copy_has_the_same_weights_and_no_half_precision():
    with use_dtype_policy("mixed_bfloat16"):
        network = small_cnn(IMAGES, (4,), residual=True)
    copy = inference.copy_as_float32(network)
    assert "bfloat16" not in copy.to_json()
    for actual, expected in zip(copy.get_weights(), network.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_refreshed_statistics_are_batch_means_without_dropout():
    dropout, norm = layers.Dropout(0.5), layers.BatchNormalization()
    batches = np.split(3 * X[:400] + 7, 4)
    inference.refresh_batch_norm(keras.Sequential([keras.Input((2,)), dropout, norm]), batches)
    np.testing.assert_allclose(norm.moving_mean, np.mean(batches, axis=(0, 1)), rtol=1e-4)
    np.testing.assert_allclose(norm.moving_variance, np.var(batches, axis=1).mean(0), rtol=1e-3)
    assert (dropout.rate, norm.momentum) == (0.5, 0.99)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((2,), 2064), ((32, 32, 3), 170), ((224, 224, 3), 16), ((1024, 1024, 3), 2)],
)
def test_batch_size_falls_with_the_input_size(shape, expected):
    assert inference.get_batch_size(shape) == expected
