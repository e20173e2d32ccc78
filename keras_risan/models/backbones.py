"""Backbones trained from scratch. Each maps a batch of raw inputs to one feature vector per row."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers
from numpy.lib.stride_tricks import sliding_window_view

from keras_risan.models.embedding import format_block_output_name
from keras_risan.models.inference import list_layers
from keras_risan.models.layers.convolutional import (
    Conv3x3,
    FusedBatchNormalization,
    PackedMaskDropout,
    build_residual_unit,
)
from keras_risan.models.layers.dense import MemberDense, build_dense_stack, draw_seed
from keras_risan.utils.errors import make_parameter_error
from keras_risan.utils.types import Array

_VGG16_BLOCKS = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))  # (convolutions, filters)
_VGG16_MIN_SIZE = 32  # Five 2x2 pools.
_FIRST_MAP_SIZE = 32  # The approximate side of `small_cnn`'s first feature map.
_MAX_WHITENING_COMPONENTS = 16


def _build_input_layers(images: Array) -> list[keras.Layer]:
    mean, deviation = float(images.mean(dtype=float)), float(images.std(dtype=float)) or 1.0
    standardization = layers.Rescaling(1 / deviation, -mean / deviation, dtype="float32")
    return [keras.Input(images.shape[1:]), standardization]


def vgg16(images: Array, width_multiplier: float = 1.0) -> keras.Model:
    """Build VGG-16 with batch normalization and dropout, as RISAN and SelectiveNet use it.

    Args:
        images: A sample of training images, which sets the input shape, mean and deviation.
        width_multiplier: Scales the filter count of every convolution.

    Returns:
        A network from raw images to flattened feature maps.

    Raises:
        RisanError: If `width_multiplier` is not positive.

    Example:
        `kr.RISAN(kr.backbones.vgg16(x[:1000]), d=0.1)`
    """
    if not width_multiplier > 0:
        raise make_parameter_error("width_multiplier", "above 0", width_multiplier)
    stack = _build_input_layers(images)
    padding = [max(0, _VGG16_MIN_SIZE - side) for side in images.shape[1:3]]
    if any(padding):
        stack.append(layers.ZeroPadding2D([(size // 2, size - size // 2) for size in padding]))
    for block, (depth, filters) in enumerate(_VGG16_BLOCKS):
        for index in range(depth):
            if index:
                stack.append(PackedMaskDropout(0.4 if block else 0.3, seed=draw_seed()))
            stack.append(Conv3x3(max(1, round(filters * width_multiplier)), activation="relu"))
            stack.append(FusedBatchNormalization())
        stack.append(layers.MaxPooling2D(name=format_block_output_name(f"vgg{block + 1}")))
    return keras.Sequential([*stack, layers.Dropout(0.5, seed=draw_seed()), layers.Flatten()])


def _compute_whitening_kernel(images: Array, size: int) -> Array:
    """Return filters that decorrelate image patches, in both signs since a ReLU follows."""
    step, channels = max(1, images.shape[1] // _FIRST_MAP_SIZE), images.shape[-1]
    patches = sliding_window_view(images, (size, size), axis=(1, 2))[:, ::step, ::step]
    patches = patches.transpose(0, 1, 2, 4, 5, 3).reshape(-1, size * size * channels)
    variances, axes = np.linalg.eigh(patches.T.astype(float) @ patches / len(patches))
    kernel = (axes / np.sqrt(variances + 5e-4))[:, -_MAX_WHITENING_COMPONENTS:]
    kernel = kernel.reshape(size, size, channels, -1)
    return np.concatenate([kernel, -kernel], axis=-1)


def _initialize_as_identity(convolution: Conv3x3) -> None:
    kernel = keras.ops.convert_to_numpy(convolution.kernel) * 0.58
    channels = np.arange(min(kernel.shape[2:]))
    kernel[..., channels] = 0
    kernel[1, 1, channels, channels] = 1
    convolution.kernel.assign(kernel)


def _build_convolution(
    filters: int, pool: bool = False, output_name: str | None = None
) -> list[keras.Layer]:
    return [
        Conv3x3(filters, use_bias=False),
        *([layers.MaxPooling2D()] if pool else []),
        FusedBatchNormalization(scale=False, momentum=0.6, epsilon=1e-5),
        layers.ReLU(name=output_name),
    ]


def small_cnn(
    images: Array, widths: Sequence[int] = (32, 96, 128), residual: bool = False
) -> keras.Model:
    """Build a frozen whitening layer and a few convolutional blocks, after Jordan's airbench.

    Args:
        images: A sample of training images, which sets the input shape and the whitening filters.
        widths: The filter count of each block.
        residual: Give each block a third convolution and a skip connection over the last two.

    Returns:
        A network from raw images to pooled features.

    Example:
        `kr.RISAN(kr.backbones.small_cnn(x[:1000]), d=0.1)`
    """
    stack = _build_input_layers(images)
    stride = max(1, round((min(images.shape[1:3]) / _FIRST_MAP_SIZE) ** 0.8))
    standardized = images[:256].astype("float32") * stack[1].scale + stack[1].offset
    kernel = _compute_whitening_kernel(standardized, stride + 1)
    whitening = layers.Conv2D(
        kernel.shape[-1], stride + 1, stride, activation="relu", use_bias=False, trainable=False
    )
    stack.append(whitening)
    sides = [(side - 1) // stride for side in images.shape[1:3]]
    for block, width in enumerate(widths):
        pool, name = min(sides) >= 6, format_block_output_name(f"cnn{block + 1}")
        sides = [side // 2 if pool else side for side in sides]
        stack += _build_convolution(width, pool)
        if residual:
            branch = keras.Sequential([*_build_convolution(width), *_build_convolution(width)])
            stack.append(build_residual_unit(branch, (*sides, width), name))
        else:
            stack += _build_convolution(width, output_name=name)
    network = keras.Sequential(
        [*stack, layers.GlobalAveragePooling2D(), layers.Rescaling(widths[-1] ** -0.5)]
    )
    whitening.set_weights([kernel])
    for layer in list_layers(network):
        if isinstance(layer, Conv3x3):
            _initialize_as_identity(layer)
    return network


def mlp(
    widths: Sequence[int] = (64, 64, 64),
    members: int | None = None,
    dropout: float = 0.0,
    batch_norm: bool = False,
    activation: str = "relu",
    gate_speed: float = 0.0,
    batch_norm_momentum: float = 0.9,
) -> keras.Model:
    """Build a multilayer perceptron for vectors.

    Args:
        widths: The units of each layer.
        members: Vectorize this many independent networks. Pass the same value to the model.
        dropout: The dropout rate after each layer.
        batch_norm: Add batch normalization after each activation.
        activation: The name of a Keras activation.
        gate_speed: With `members`, the learning-rate multiplier of the per-feature input scales.
        batch_norm_momentum: The momentum of the moving statistics.

    Returns:
        An unbuilt network.

    Example:
        `kr.RISAN(kr.backbones.mlp((64, 64), dropout=0.2), d=0.1)`
    """
    stack = build_dense_stack(widths, members, dropout, batch_norm, activation, batch_norm_momentum)
    if stack and isinstance(stack[0], MemberDense):
        stack[0].gate_speed = gate_speed
    return keras.Sequential(stack)
