"""CPU time of each fused layer and optimizer, beside the plain Keras class that it replaces.

Shapes are those of VGG-16 at batch size 64 and of the table ensemble. Run on TensorFlow.
"""

import time
from functools import partial

import keras
import tensorflow as tf
from keras import layers

from keras_risan.backend.hardware import select_precision
from keras_risan.backend.optimizers import L2SGD, FusedAdam
from keras_risan.models.layers.convolutional import (
    Conv3x3,
    FusedBatchNormalization,
    PackedMaskDropout,
)

REPEAT_COUNT = 7


def measure_cpu_milliseconds(function):
    function()
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return 1000 * min(durations)


def measure_layer(layer_class, shape):
    layer = layer_class(dtype=select_precision())
    layer.build(shape)
    x = tf.Variable(tf.random.normal(shape, dtype=layer.compute_dtype, seed=0))

    @tf.function
    def run_step():
        with tf.GradientTape() as tape:
            outputs = layer(tf.identity(x), training=True)
        return outputs, tape.gradient(outputs, [x, *layer.trainable_weights], outputs)

    return measure_cpu_milliseconds(run_step)


def measure_optimizer(optimizer, shape, l2=0.0):
    variable = keras.Variable(keras.random.normal(shape, seed=0))
    gradient = tf.Variable(tf.random.normal(shape, seed=0))
    optimizer.build([variable])

    @tf.function
    def run_step():
        penalty = l2 * tf.reduce_sum(tf.square(variable)) if l2 else 0.0
        optimizer.apply([gradient + 2 * l2 * variable if l2 else tf.identity(gradient)], [variable])
        return penalty

    return measure_cpu_milliseconds(run_step)


def measure_all():
    convolutions = partial(layers.Conv2D, 512, 3, padding="same"), partial(Conv3x3, 512)
    dropouts = partial(layers.Dropout, 0.4), partial(PackedMaskDropout, 0.4)
    norms = layers.BatchNormalization, FusedBatchNormalization
    for name, classes, shape in [
        ("Conv3x3", convolutions, (64, 2, 2, 512)),
        ("Conv3x3", convolutions, (64, 4, 4, 512)),
        ("FusedBatchNormalization", norms, (64, 32, 32, 64)),
        ("PackedMaskDropout", dropouts, (64, 32, 32, 64)),
    ]:
        yield name, shape, *(measure_layer(layer_class, shape) for layer_class in classes)
    shape = (3, 3, 512, 512)
    plain = measure_optimizer(keras.optimizers.SGD(0.1, 0.9, nesterov=True), shape, l2=1e-4)
    yield "L2SGD", shape, plain, measure_optimizer(L2SGD(0.1, 1e-4, 0.0), shape)
    shape = (10, 1024, 128)
    plain = measure_optimizer(keras.optimizers.AdamW(1e-3, 0.3), shape)
    yield "FusedAdam", shape, plain, measure_optimizer(FusedAdam(1e-3, weight_decay=0.3), shape)


if __name__ == "__main__":
    print(f"Layers in {select_precision()}.\n\n| Class | Shape | Plain, ms | Fused, ms |")
    print("|---|---|--:|--:|")
    for name, shape, plain, fused in measure_all():
        print(f"| `{name}` | {shape} | {plain:.1f} | {fused:.1f} |")
