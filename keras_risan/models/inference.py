"""Preparation of a trained network for inference: batch size, precision and batch normalization."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_risan.utils.batching import MIN_IMAGE_BATCH_SIZE, compute_batch_size
from keras_risan.utils.types import Array

# Matrix kernels process 6, 8 or 16 rows at a time and round the remaining rows differently. In
# complete blocks, a row's result does not depend on its index.
ROW_BLOCK_SIZE = 48
_VALUES_PER_BATCH = 2**19


def get_batch_size(shape: Sequence[Any]) -> int:
    """Return the inference batch size for inputs of `shape`, which excludes the batch axis."""
    min_size = np.clip(compute_batch_size(shape, 8 * _VALUES_PER_BATCH), MIN_IMAGE_BATCH_SIZE, 16)
    size = int(np.clip(compute_batch_size(shape, _VALUES_PER_BATCH), min_size, 2048))
    # Vectors are batched in complete blocks, so that only the last batch is padded.
    return size + -size % ROW_BLOCK_SIZE if len(shape) == 1 else size


def list_layers(network: keras.Layer) -> list[keras.Layer]:
    """Return `network` and every layer nested in it."""
    children = getattr(network, "layers", [])
    return [network, *(layer for child in children for layer in list_layers(child))]


def refresh_batch_norm(model: keras.Model, batches: Iterable[Array]) -> None:
    """Re-estimate the batch normalization statistics on `batches`, with dropout disabled.

    Moving averages lag behind weights that change at a high learning rate, and dropout inflates the
    variance that they record.
    """
    layers = list_layers(model)
    norms = [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
    dropouts = [layer for layer in layers if isinstance(layer, keras.layers.Dropout)]
    saved = [(layer, "momentum", layer.momentum) for layer in norms]
    saved += [(layer, "rate", layer.rate) for layer in dropouts]
    try:
        for dropout in dropouts:
            dropout.rate = 0.0
        for index, batch in enumerate(batches):
            for norm in norms:
                norm.momentum = index / (index + 1)  # A cumulative mean over the batches.
            model(batch, training=True)
    finally:
        for layer, name, value in saved:
            setattr(layer, name, value)


def _convert_config_to_float32(config: Any) -> Any:
    if isinstance(config, dict):
        return {
            key: _convert_config_to_float32(value)
            for key, value in config.items()
            if key != "compile_config"
        }
    if isinstance(config, list | tuple):
        return type(config)(map(_convert_config_to_float32, config))
    is_half = config in ("mixed_bfloat16", "mixed_float16", "bfloat16", "float16")
    return "float32" if is_half else config


def copy_as_float32(network: Any) -> Any:
    """Return an uncompiled copy of `network` that computes in float32."""
    config = _convert_config_to_float32(keras.saving.serialize_keras_object(network))
    custom_objects = {type(layer).__name__: type(layer) for layer in list_layers(network)}
    copy = keras.saving.deserialize_keras_object(config, custom_objects, safe_mode=False)
    copy.set_weights(network.get_weights())
    return copy
