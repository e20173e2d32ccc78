"""Pretrained image backbones, through the optional keras-hub."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_risan.models.embedding import format_block_output_name
from keras_risan.utils.errors import RisanError, format_option
from keras_risan.utils.types import Tensor

# Each alias's preset and default image size.
PRESETS = {
    "resnet18": ("hf://timm/resnet18.a1_in1k", 160),
    "resnet50": ("hf://timm/resnet50.a1_in1k", 160),
    "dinov2-small": ("hf://facebook/dinov2-small", 196),
}
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])
_PATCH_SIZES = {"dinov2": 14, "dinov3": 16}


def get_default_image_size(name: str) -> int:
    """Return the side, in pixels, at which the backbone `name` reads images by default."""
    return PRESETS.get(name, (name, 224))[1]


def import_keras_hub() -> Any:
    """Return the optional module `keras_hub`, or raise a `RisanError` with the remedy."""
    try:
        import keras_hub
    except ImportError as error:
        raise RisanError(
            'Pretrained backbones require keras-hub. Run pip install ".[pretrained]" in the clone.'
        ) from error
    return keras_hub


def _load_preset(name: str, side: int) -> keras.Model:
    keras_hub = import_keras_hub()
    try:
        preset = PRESETS.get(name, (name,))[0]
        return keras_hub.models.Backbone.from_preset(preset, image_shape=(side, side, 3))
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0][:200]
        raise RisanError(
            f"Cannot load {format_option('backbone', name)} ({reason}). Use {', '.join(PRESETS)}, "
            "or a keras-hub image preset."
        ) from error


def _pool_outputs(outputs: Tensor) -> Tensor:
    if len(outputs.shape) == 3:  # A transformer: the class token, and the mean of the other tokens.
        token_mean = layers.GlobalAveragePooling1D()(outputs[:, 1:])
        return layers.Concatenate()([outputs[:, 0], token_mean])
    return layers.GlobalAveragePooling2D()(outputs) if len(outputs.shape) == 4 else outputs


def build_pretrained_backbone(
    name: str, shape: Sequence[Any], side: int, max_pixel_value: float = 255.0
) -> keras.Model:
    """Build a network from raw images to pooled features.

    Args:
        name: A key of `PRESETS`, or a keras-hub preset or preset directory that expects ImageNet
            normalization.
        shape: The shape of one raw image.
        side: The size to which images are resized.
        max_pixel_value: The value of a white pixel.

    Raises:
        RisanError: If keras-hub is missing, or the preset cannot be loaded or takes other inputs.
    """
    patch_size = next((size for key, size in _PATCH_SIZES.items() if key in name.lower()), 1)
    side = patch_size * math.ceil(side / patch_size)
    network = _load_preset(name, side)
    if len(network.inputs) != 1:
        raise RisanError(
            f"`backbone` must take images only. Received: {name!r}, with {len(network.inputs)} inputs."
        )
    x = images = keras.Input(tuple(shape))
    if tuple(shape[:2]) != (side, side):
        # Bilinear upsampling costs DINOv2 two points of accuracy on 32-pixel images.
        x = layers.Resizing(side, side, "bicubic")(x)
    if shape[2] == 1:
        x = layers.Concatenate()([x] * 3)
    scale = 1 / (max_pixel_value * _IMAGENET_DEVIATION)
    offset = -_IMAGENET_MEAN / _IMAGENET_DEVIATION
    x = layers.Rescaling(scale.tolist(), offset.tolist(), dtype="float32")(x)
    outputs = network(keras.tree.pack_sequence_as(network.input, [x]))
    return keras.Model(images, _pool_outputs(outputs), name=format_block_output_name("pretrained"))
