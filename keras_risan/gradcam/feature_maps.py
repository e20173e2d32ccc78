"""Finding and capturing the spatial feature maps of a Keras model, at any nesting depth."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_risan.models.inference import list_layers
from keras_risan.utils.batching import pad_single_image
from keras_risan.utils.errors import RisanError, make_unknown_choice_error
from keras_risan.utils.types import Array, Tensor

type CallHook = Callable[[keras.Layer, Tensor, Tensor], None]

_MIN_GRID_SIZE = 2
_MAX_GUIDE_SIZE = 16
_CLASS_AND_REGISTER_TOKEN_COUNTS = (1, 5)


class FeatureMapLayer(NamedTuple):
    """A layer whose output is a spatial grid.

    Attributes:
        layer: The layer.
        size: The grid's shorter side.
        extent: The shares of the image's height and width that the grid covers.
        is_rectified: Whether the output is non-negative.
    """

    layer: keras.Layer
    size: int
    extent: tuple[float, float]
    is_rectified: bool


@contextlib.contextmanager
def capture_activations(layers: Sequence[keras.Layer], hook: CallHook) -> Iterator[None]:
    """Call `hook(layer, input, output)` after each call of `layers`.

    Unlike rebuilding the graph with more outputs, this reaches nested and subclassed models.
    """

    def wrap_call(layer: keras.Layer, call: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def call_with_hook(*args: Any, **kwargs: Any) -> Tensor:
            output = call(*args, **kwargs)
            hook(layer, args[0] if args else None, output)
            return output

        return call_with_hook

    original_calls = {layer: vars(layer).get("call") for layer in layers}
    for layer in original_calls:
        vars(layer)["call"] = wrap_call(layer, layer.call)
    try:
        yield
    finally:
        for layer, call in original_calls.items():
            vars(layer).update(call=call) if call else vars(layer).pop("call")


def convert_to_grid(output: Tensor) -> Tensor:
    """Return a feature map as it is, a transformer's patch tokens as a square, or else None."""
    shape: Any = getattr(output, "shape", ())
    if len(shape) == 3 and (size := math.isqrt(shape[1])) > 1:
        has_extra_tokens = shape[1] - size**2 in _CLASS_AND_REGISTER_TOKEN_COUNTS
        patches = output[:, -(size**2) :]
        return ops.reshape(patches, (-1, size, size, shape[2])) if has_extra_tokens else None
    return output if len(shape) == 4 else None


def has_feature_maps(model: Any) -> bool:
    """Return whether `model` has a convolution kernel."""
    return any(len(weight.shape) == 4 for weight in getattr(model, "weights", ()))


def list_feature_map_layers(
    forward: Callable[[Tensor], Any], networks: Sequence[keras.Layer], x: Array
) -> list[FeatureMapLayer]:
    """Return the layers of `networks` with a spatial output, in the order `forward` calls them."""
    found: list[FeatureMapLayer] = []
    extent = np.ones(2)

    def record_layer(layer: keras.Layer, inputs: Tensor, output: Tensor) -> None:
        if (grid := convert_to_grid(output)) is None:
            return
        if isinstance(layer, keras.layers.MaxPooling2D) and layer.padding == "valid":
            # Pooling an odd grid drops its last row, so the map must not be stretched over it.
            pooled_size = (np.array(grid.shape[1:3]) - 1) * layer.strides + layer.pool_size
            extent[:] *= pooled_size / inputs.shape[1:3]
        size, is_rectified = min(grid.shape[1:3]), bool(ops.min(grid) >= 0)
        found.append(FeatureMapLayer(layer, size, (extent[0], extent[1]), is_rectified))

    # A fixed pattern, so that the choice of layer does not depend on the images to explain.
    probe = np.random.default_rng(0).normal(0, 64, (1, *x.shape[1:]))
    with capture_activations([item for net in networks for item in list_layers(net)], record_layer):
        forward(ops.convert_to_tensor(pad_single_image(probe), "float32"))
    if not found:
        raise RisanError("Grad-CAM requires a layer with a spatial output; this model has none.")
    return found


def select_layer(candidates: Sequence[FeatureMapLayer], name: str | None) -> FeatureMapLayer:
    """Return the layer called `name`, or by default the last one with a grid of at least 2x2."""
    if name is not None:
        if not (named := [item for item in candidates if item.layer.name == name]):
            names = [item.layer.name for item in reversed(candidates)]
            raise make_unknown_choice_error("layer", name, names)
        return named[-1]
    usable = [item for item in candidates if item.size >= _MIN_GRID_SIZE] or list(candidates)
    # Grad-CAM reads an activation as the amount of a feature, which holds only after a ReLU.
    rectified = [item for item in usable if item.is_rectified and item.size == usable[-1].size]
    return (rectified or usable)[-1]


def select_guide_layer(
    candidates: Sequence[FeatureMapLayer], deep: FeatureMapLayer
) -> FeatureMapLayer | None:
    """Return the earliest rectified layer with a grid of at most 16x16, if it is finer than `deep`.

    Its receptive field is still small, so its gradient-times-activation map localizes well.
    """
    sizes = range(2 * deep.size, _MAX_GUIDE_SIZE + 1)
    return next((item for item in candidates if item.is_rectified and item.size in sizes), None)
