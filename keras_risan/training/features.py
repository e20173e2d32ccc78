"""The frozen preprocessing before a network's trained layers, and its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from tqdm import tqdm

from keras_risan.backend.hardware import select_precision, use_dtype_policy
from keras_risan.models.embedding import compute_embedding
from keras_risan.models.inference import copy_as_float32, get_batch_size
from keras_risan.models.layers.table_features import TableFeatures
from keras_risan.models.pretrained import build_pretrained_backbone
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.batching import MIN_IMAGE_BATCH_SIZE, pad_single_image
from keras_risan.utils.errors import RisanError
from keras_risan.utils.progress import is_progress_enabled
from keras_risan.utils.types import Array

_MAX_CACHED_VALUES = 2**26


def map_batches(function: Callable[[Array], Any], x: Array, indices: Array) -> Array:
    """Return `function(x[indices])` as float32, computed one batch at a time."""
    size = max(MIN_IMAGE_BATCH_SIZE, get_batch_size(x.shape[1:]) // (8 if x.ndim == 4 else 1))
    is_hidden = x.ndim != 4 or not is_progress_enabled()
    starts = tqdm(range(0, len(indices), size), "Features", disable=is_hidden, leave=False, delay=5)
    batches = (x[indices[start : start + size]] for start in starts)
    return np.concatenate(
        [
            np.asarray(function(pad_single_image(batch)), "float32")[: len(batch)]
            for batch in batches
        ]
    )


@dataclass(frozen=True)
class LazyFeatures:
    """`layer(x)`, computed when it is indexed, so that memory follows `x` and not its expansion."""

    x: Array
    layer: keras.Layer
    shape: tuple[int, int]

    def __getitem__(self, indices: Array) -> Array:
        distinct, inverse = np.unique(indices, return_inverse=True)
        return np.asarray(np.asarray(self.layer(self.x[distinct]))[inverse])


class Preprocessing(NamedTuple):
    """A frozen layer or None, its outputs for all rows, and a pretrained backbone's embeddings."""

    layer: keras.Layer | None
    features: Any
    embeddings: Array | None = None


def build_pretrained(data: TrainingData) -> keras.Model:
    if not data.schema.accepts_image_files:
        raise RisanError(
            "A pretrained `backbone` needs grayscale or RGB pixels in [0, 255] or [0, 1]. "
            f"Received images of shape {data.x.shape[1:]} on another scale."
        )
    return build_pretrained_backbone(
        data.recipe.backbone, data.x.shape[1:], data.recipe.side or 0, data.schema.max_pixel_value
    )


def _expand_columns(data: TrainingData, sample: Array, bins: int) -> Preprocessing:
    layer = TableFeatures.fit(sample, data.schema.features, bins, data.recipe.extrapolate_dates)
    shape = (len(data.x), layer(sample[:1]).shape[1])
    if shape[0] * shape[1] > _MAX_CACHED_VALUES:
        return Preprocessing(layer, LazyFeatures(data.x, layer, shape))
    return Preprocessing(layer, map_batches(layer, data.x, np.arange(len(data.x))))


def _embed_images(data: TrainingData) -> Preprocessing:
    x, indices = data.x, data.split.development
    with use_dtype_policy(select_precision()):
        backbone = build_pretrained(data)
    outputs = map_batches(backbone.predict_on_batch, x, indices)
    standardize = TableFeatures.fit(outputs)
    features, embeddings = np.zeros((2, len(x), outputs.shape[1]), "float32")
    features[indices], embeddings[indices] = standardize(outputs), compute_embedding([outputs])
    layer = keras.Sequential([keras.Input(x.shape[1:]), copy_as_float32(backbone), standardize])
    layer.trainable = False
    return Preprocessing(layer, features, embeddings)


def build_preprocessing(data: TrainingData, sample: Array, bins: int) -> Preprocessing:
    if data.x.ndim == 2:
        return _expand_columns(data, sample, bins)
    return _embed_images(data) if data.recipe.frozen else Preprocessing(None, data.x)
