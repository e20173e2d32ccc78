"""Grad-CAM (Selvaraju et al. 2017) for a batch of images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import keras
import numpy as np
from keras import ops

from keras_risan.gradcam import MAP_TYPES
from keras_risan.gradcam.feature_maps import (
    FeatureMapLayer,
    capture_activations,
    convert_to_grid,
    list_feature_map_layers,
    select_guide_layer,
    select_layer,
)
from keras_risan.models.base import AbstainingModel
from keras_risan.models.inference import get_batch_size
from keras_risan.utils.batching import pad_single_image
from keras_risan.utils.errors import RisanError, make_unknown_choice_error
from keras_risan.utils.types import Array, Tensor

type Target = Callable[[Any], Tensor]  # Maps a model's outputs to one value per image.

_GUIDE_SIGMA = 0.13  # As a share of the image's side. Less leaves the peak on an object's edge.


def _upsample_maps(maps: Array, source: FeatureMapLayer, size: Sequence[int]) -> Array:
    """Resize (images, targets, rows, columns) maps over the part of the image that they cover."""
    height, width = (round(side * share) for side, share in zip(size, source.extent, strict=True))
    resized = [cv2.resize(plane, (width, height)) for plane in maps.reshape(-1, *maps.shape[2:])]
    padded = np.pad(resized, ((0, 0), (0, size[0] - height), (0, size[1] - width)), "edge")
    return padded.reshape(*maps.shape[:2], *size)


def _rectify_maps(maps_by_target: Sequence[Tensor]) -> Array:
    return np.asarray(np.maximum(np.nan_to_num(np.stack(maps_by_target, axis=1), posinf=0), 0))


def normalize_maps(maps: Array, axes: tuple[int, ...]) -> Array:
    """Divide `maps` by their maximum over `axes`. A map of zeros stays zero."""
    peaks = maps.max(axis=axes, keepdims=True)
    return np.asarray(np.divide(maps, peaks, out=np.zeros_like(maps), where=peaks > 0))


def _compute_view_maps(
    layers: Sequence[FeatureMapLayer],
    activations: Sequence[Tensor],
    gradients_by_target: Sequence[Sequence[Tensor]],
    size: Sequence[int],
) -> Array:
    """Return Grad-CAM at `layers[0]`, sharpened by `layers[1]` if it is given."""

    def get_grids(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [ops.cast(convert_to_grid(tensor), "float32") for tensor in tensors]

    grids = get_grids(activations)
    gradients = [get_grids(tensors) for tensors in gradients_by_target]
    channel_weights = [ops.mean(tensors[0], axis=(1, 2)) for tensors in gradients]
    coarse = _rectify_maps([ops.einsum("bhwc,bc->bhw", grids[0], w) for w in channel_weights])
    maps = _upsample_maps(coarse, layers[0], size)
    if len(layers) == 1:
        return maps
    from scipy.ndimage import gaussian_filter

    fine = _rectify_maps([ops.sum(grids[1] * tensors[1], axis=-1) for tensors in gradients])
    fine = gaussian_filter(fine, _GUIDE_SIGMA * layers[1].size, axes=(2, 3))
    guide = normalize_maps(_upsample_maps(fine, layers[1], size), (2, 3))
    # Grad-CAM masks irrelevant regions and the guide localizes the maximum. The guide's magnitude
    # is not comparable between targets, so each map keeps the peak value of its Grad-CAM.
    peaks = maps.max(axis=(2, 3), keepdims=True)
    return np.asarray(normalize_maps(np.sqrt(maps) * guide**2, (2, 3)) * peaks)


def _compute_batch_maps(
    model: Any, x: Array, targets: Sequence[Target], layers: Sequence[FeatureMapLayer]
) -> Array:
    import tensorflow as tf

    tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
    outputs_by_layer: dict[keras.Layer, list[Tensor]] = defaultdict(list)

    def watch_output(layer: keras.Layer, inputs: Tensor, output: Tensor) -> None:
        tape.watch(output)
        outputs_by_layer[layer].append(output)

    with tape, capture_activations([item.layer for item in layers], watch_output):
        outputs = model(ops.convert_to_tensor(x, "float32"), training=False)
        values = [target(outputs) for target in targets]

    # A model with `mirror` decides on the mean of two views, so both contribute to the map.
    view_count = 2 if isinstance(model, AbstainingModel) and model.mirror else 1
    calls = [outputs_by_layer[item.layer] for item in layers]
    activations = [
        [outputs[(view + 1) * len(outputs) // view_count - 1] for outputs in calls]
        for view in range(view_count)
    ]
    gradients = [tape.gradient(v, activations, unconnected_gradients="zero") for v in values]
    maps, *mirrored = (
        _compute_view_maps(layers, tensors, [item[view] for item in gradients], x.shape[1:3])
        for view, tensors in enumerate(activations)
    )
    return np.asarray(maps + mirrored[0][..., ::-1]) if mirrored else maps


def _get_image_networks(model: Any) -> list[keras.Layer]:
    if not isinstance(model, AbstainingModel):
        return [model]
    # An ensemble's backbone reads pooled features, and its member axis would pass for patch tokens.
    networks = [model.preprocessing, None if model.members else model.backbone]
    return [network for network in networks if network is not None]


def grad_cam(
    model: Any,
    x: Array,
    targets: Sequence[Target],
    layer: str | None = None,
    networks: Sequence[keras.Layer] | None = None,
    map: str = "grad-cam",
) -> Array:
    """Return the heat map of each target, from one forward pass per batch.

    Args:
        model: Any Keras model of images.
        x: The images, of shape (images, height, width, channels).
        targets: Functions from the model's outputs to one value per image.
        layer: The name of the layer to explain. By default, the last convolutional one.
        networks: The parts of `model` in which to look for the layer. By default its backbone,
            or all of a plain Keras model.
        map: "grad-cam", or "guided" to sharpen each map with an earlier layer's
            gradient-times-activation map.

    Returns:
        Non-negative, unnormalized maps of shape (images, targets, height, width).

    Raises:
        RisanError: If the backend is not TensorFlow, the model has no spatial layer, or `layer` or
            `map` is unknown.

    Example:
        >>> grad_cam(classifier, images, [lambda logits: logits[:, 3]]).shape
        (8, 1, 224, 224)
    """
    if map not in MAP_TYPES:
        raise make_unknown_choice_error("map", map, MAP_TYPES)
    if keras.config.backend() != "tensorflow":
        raise RisanError("Grad-CAM requires TensorFlow. Set KERAS_BACKEND=tensorflow.")

    def forward(images: Tensor) -> Any:
        if isinstance(model, AbstainingModel):
            return model.forward_single_view(images, False)
        return model(images, training=False)

    candidates = list_feature_map_layers(forward, networks or _get_image_networks(model), x)
    layers = [select_layer(candidates, layer)]
    if map == "guided" and (guide := select_guide_layer(candidates, layers[0])):
        layers.append(guide)
    batch_size = get_batch_size(x.shape[1:])
    batches = (x[start : start + batch_size] for start in range(0, len(x), batch_size))
    maps = [_compute_batch_maps(model, pad_single_image(b), targets, layers) for b in batches]
    return np.concatenate(maps)[: len(x)]


def views(model: AbstainingModel) -> tuple[keras.Model, keras.Model]:
    """Split `model` into a prediction network and a rejection network, which share its weights.

    Args:
        model: A built model of this package.

    Returns:
        A model that outputs the logits, and one that outputs `rho` for RISAN or the negated margin
        for other methods.

    Raises:
        RisanError: If `model` is not built.

    Example:
        >>> prediction_network, rejection_network = views(run.model)
    """
    if model.schema is None:
        raise RisanError("`model` must be built, with one array as its input. Fit it first.")
    inputs = keras.Input(tuple(model.schema.shape))
    heads = model(inputs)
    rejection = heads["rho"] if "rho" in heads else -heads["margin"]
    return keras.Model(inputs, heads["logits"]), keras.Model(inputs, rejection)
