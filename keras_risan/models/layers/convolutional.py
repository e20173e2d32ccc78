"""Drop-in Keras layers for feature maps that train faster with TensorFlow on a CPU."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_risan.backend.hardware import is_tensorflow_backend
from keras_risan.backend.kernels import apply_fused_batch_norm, draw_random_bytes
from keras_risan.backend.registration import PACKAGE, register_serializable
from keras_risan.models.layers.dense import draw_seed
from keras_risan.utils.types import Tensor

_MAX_MATMUL_POSITIONS = 16


@register_serializable
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """Batch normalization of feature maps that trains with TensorFlow's fused kernel.

    Keras implements the layer as a dozen float32 operations. Other backends fuse those themselves.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not (training and self.trainable and is_tensorflow_backend() and len(inputs.shape) == 4):
            return super().call(inputs, training=training, mask=mask)
        offset = ops.convert_to_tensor(self.beta)
        scale = ops.convert_to_tensor(self.gamma) if self.scale else ops.ones_like(offset)
        outputs, mean, variance = apply_fused_batch_norm(
            ops.cast(inputs, self.compute_dtype), scale, offset, self.epsilon
        )
        for moving, observed in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + observed * (1 - self.momentum))
        return outputs


@keras.saving.register_keras_serializable(PACKAGE, "ThriftyDropout")  # The name in stored files.
class PackedMaskDropout(keras.layers.Dropout):
    """Dropout that draws 8 random bits per unit instead of 32, so `rate` is rounded to 1/256."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate and is_tensorflow_backend() and inputs.shape[-1] % 4 == 0):
            return super().call(inputs, training=training)
        threshold = round(256 * self.rate)
        keep_mask = draw_random_bytes(inputs, self.seed_generator.next()) >= threshold
        return inputs * (ops.cast(keep_mask, inputs.dtype) * (256 / (256 - threshold)))


def _extract_patches(maps: Tensor) -> Tensor:
    """Return each position's zero-padded 3x3 neighborhood, as (positions, 9 * channels)."""
    _, height, width, channels = maps.shape
    padded = ops.pad(maps, [[0, 0], [1, 1], [1, 1], [0, 0]])
    # The gradient of a strided slice has no fast bfloat16 kernel; that of `slice` has.
    size = (ops.shape(maps)[0], height, width, channels)
    taps = [ops.slice(padded, (0, i, j, 0), size) for i in range(3) for j in range(3)]
    return ops.reshape(ops.concatenate(taps, axis=-1), (-1, 9 * channels))


def _convolve_2x2(maps: Tensor, kernel: Tensor) -> Tensor:
    """Convolve a 2x2 map, skipping the taps on the padding: 16 products instead of 36."""
    flat = ops.reshape(maps, (-1, 4 * maps.shape[-1]))
    taps = ops.unstack(ops.reshape(kernel, (9, *kernel.shape[2:])))
    positions = [(0, 0), (0, 1), (1, 0), (1, 1)]
    outputs = [
        flat @ ops.concatenate([taps[3 * (i - row + 1) + j - column + 1] for i, j in positions])
        for row, column in positions
    ]
    return ops.reshape(ops.concatenate(outputs, axis=-1), (-1, 2, 2, kernel.shape[-1]))


@register_serializable
class Conv3x3(keras.layers.Conv2D):
    """A 3x3 `same` convolution that trains as a matrix product on maps of up to 4x4.

    On such maps, oneDNN's kernel gradient is slower than the product.
    """

    def __init__(self, filters: int, **kwargs: Any) -> None:
        kwargs.setdefault("kernel_initializer", keras.initializers.GlorotUniform(draw_seed()))
        super().__init__(filters, **{**kwargs, "kernel_size": 3, "padding": "same"})

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        _, height, width, _ = inputs.shape
        is_small = height and width and height * width <= _MAX_MATMUL_POSITIONS
        if not (training and is_small and is_tensorflow_backend()):
            return super().call(inputs)
        kernel = ops.convert_to_tensor(self.kernel)
        if (height, width) == (2, 2):
            outputs = _convolve_2x2(inputs, kernel)
        else:
            outputs = _extract_patches(inputs) @ ops.reshape(kernel, (-1, self.filters))
            outputs = ops.reshape(outputs, (-1, height, width, self.filters))
        return self.activation(outputs + self.bias if self.use_bias else outputs)


def build_residual_unit(branch: keras.Sequential, shape: Sequence[int], name: str) -> keras.Model:
    """Return the model `x + branch(x)`, for feature maps of `shape`."""
    inputs = keras.Input(shape, dtype=keras.config.dtype_policy().compute_dtype)
    return keras.Model(inputs, keras.layers.Add()([inputs, branch(inputs)]), name=name)


def get_residual_branch(layer: keras.Layer) -> keras.Sequential | None:
    """Return the branch of a model from `build_residual_unit`, and None for any other layer."""
    match getattr(layer, "layers", None):
        case [
            keras.layers.InputLayer() as inputs,
            keras.Sequential() as branch,
            keras.layers.Add() as add,
        ]:
            return branch if any(term is inputs.output for term in add.input) else None
    return None
