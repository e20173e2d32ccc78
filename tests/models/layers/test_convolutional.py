from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_risan.models.layers.convolutional import (
    Conv3x3,
    FusedBatchNormalization,
    PackedMaskDropout,
)


def run_training_step(layer, x):
    x = tf.Variable(x)
    with tf.GradientTape() as tape:
        outputs = layer(tf.identity(x), training=True)
        loss = tf.reduce_sum(tf.sin(outputs))
    return [outputs, *tape.gradient(loss, [x, *layer.trainable_weights]), *layer.get_weights()]


@pytest.mark.parametrize("side", [2, 3, 4, 8])
@pytest.mark.parametrize(
    "classes",
    [
        (
            partial(Conv3x3, 5, activation="relu"),
            partial(layers.Conv2D, 5, 3, padding="same", activation="relu"),
        ),
        (FusedBatchNormalization, layers.BatchNormalization),
    ],
    ids=["convolution", "batch norm"],
)
def test_outputs_gradients_and_statistics_equal_those_of_the_keras_layer(classes, side):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, side, side, 3)).astype("float32")
    fused, plain = (layer_class() for layer_class in classes)
    for layer in (fused, plain):
        layer.build(x.shape)
    fused.set_weights([rng.uniform(0.1, 0.5, weight.shape) for weight in fused.weights])
    plain.set_weights(fused.get_weights())
    results = run_training_step(fused, x), run_training_step(plain, x)
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-5)


def test_packed_dropout_is_independent_and_unbiased_at_its_rate():
    layer, ones = PackedMaskDropout(0.4, seed=0), np.ones((64, 8, 8, 32), "float32")
    first, second = (np.asarray(layer(ones, training=True)).ravel() for _ in range(2))
    assert np.mean(first == 0) == pytest.approx(0.4, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert np.abs(np.corrcoef([first[1:], first[:-1], second[1:]]) - np.eye(3)).max() < 0.01
    np.testing.assert_array_equal(layer(ones), ones)
