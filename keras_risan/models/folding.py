"""Folding of batch normalization into the preceding convolutions, for export."""

from typing import Any

import keras
import numpy as np

from keras_risan.models.inference import copy_as_float32, list_layers
from keras_risan.models.layers.convolutional import (
    Conv3x3,
    build_residual_unit,
    get_residual_branch,
)
from keras_risan.utils.types import Array


def _can_fold(convolution: keras.Layer, norm: keras.Layer, relu: keras.Layer) -> bool:
    return (
        isinstance(convolution, Conv3x3)
        and convolution.activation is keras.activations.linear
        and not convolution.use_bias
        and isinstance(norm, keras.layers.BatchNormalization)
        and norm.center
        and not norm.scale
        and isinstance(relu, keras.layers.ReLU)
    )


def _compute_folded_weights(convolution: Conv3x3, norm: keras.Layer) -> list[Array]:
    beta, mean, variance = norm.get_weights()
    scale = 1 / np.sqrt(variance + norm.epsilon)
    return [convolution.get_weights()[0] * scale, beta - mean * scale]


def fold_batch_norm(network: keras.Layer) -> keras.Layer:
    """Merge each convolution, batch norm and ReLU of a `Sequential` into one convolution.

    A max-pool may follow the convolution, since an unscaled batch norm and a ReLU commute with it.
    VGG-16 normalizes between its ReLU and the next zero padding, where no exact fold exists.
    """
    if (branch := get_residual_branch(network)) is not None:
        return build_residual_unit(fold_batch_norm(branch), network.input_shape[1:], network.name)
    if not isinstance(network, keras.Sequential):
        return network
    remaining, stack, folded = list(network.layers), [], []
    while remaining:
        layer = remaining.pop(0)
        pools = [pool for pool in remaining[:1] if isinstance(pool, keras.layers.MaxPooling2D)]
        norm, relu = [*remaining[len(pools) :], None, None][:2]
        if relu is None or not _can_fold(layer, norm, relu):
            stack.append(layer if get_residual_branch(layer) is None else fold_batch_norm(layer))
            continue
        # The ReLU's name may mark a block output.
        convolution = Conv3x3(layer.filters, activation="relu", name=relu.name, dtype="float32")
        folded.append((convolution, _compute_folded_weights(layer, norm)))
        stack += [convolution, *pools]
        del remaining[: len(pools) + 2]
    if not folded:
        return network
    merged = keras.Sequential([keras.Input(network.input_shape[1:]), *stack])
    for convolution, weights in folded:
        convolution.set_weights(weights)
    return merged


def optimize_for_inference(model: Any) -> Any:
    """Return a float32 copy of `model` with batch norm folded, or `model` if that changes nothing."""
    if not any(
        layer.compute_dtype in ("bfloat16", "float16") or isinstance(layer, Conv3x3)
        for layer in list_layers(model)
    ):
        return model
    copy = copy_as_float32(model)
    return copy.with_networks(backbone=fold_batch_norm(copy.backbone))
