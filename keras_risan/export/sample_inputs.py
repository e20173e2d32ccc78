"""A synthetic array or image that passes a pipeline's guards. No training row is used."""

import numpy as np
import tensorflow as tf
from keras import ops

from keras_risan.predictors.base import Exportable
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.selection.guards.input_range import InputRangeGuard
from keras_risan.selection.guards.out_of_distribution import EmbeddingGuard
from keras_risan.selection.guards.pixel_statistics import PixelStatisticsGuard
from keras_risan.selection.scores import PASSED
from keras_risan.utils.batching import MIN_IMAGE_BATCH_SIZE
from keras_risan.utils.types import Array, Tensor

_MAX_CANDIDATE_COUNT = 8
_MAX_CANDIDATE_VALUES = 2**16
_MAX_STEP_COUNT = 100
_STEP_SIZE = 0.03  # As a share of the training range.
_THRESHOLD_SHARE = 0.9  # Leaves room for rounding to integers.


def _get_training_range(pipeline: SelectivePipeline, default_high: float) -> tuple[Array, Array]:
    guards = [guard for guard in pipeline.guards if isinstance(guard, InputRangeGuard)]
    guard = guards[0] if guards else InputRangeGuard()
    is_bounded = np.subtract(guard.high, guard.low) < 1e30
    return np.where(is_bounded, guard.low, 0.0), np.where(is_bounded, guard.high, default_high)


def _make_candidates(shape: list[int]) -> Array:
    """Return inputs as shares of the training range: textures for images, otherwise constants."""
    count = int(
        np.clip(_MAX_CANDIDATE_VALUES // np.prod(shape), MIN_IMAGE_BATCH_SIZE, _MAX_CANDIDATE_COUNT)
    )
    if len(shape) != 3:  # Skewed data lies near its minimum.
        return np.multiply.outer(np.linspace(0.5, 0.05, count), np.ones(shape))
    rng = np.random.default_rng(0)
    textures = []
    for side in np.resize([4, 8, 2, shape[0]], count):
        noise = rng.normal(size=(side, side, 1)) + 0.3 * rng.normal(size=(side, side, shape[2]))
        textures.append(tf.image.resize(noise, shape[:2], "bicubic").numpy())
    return np.asarray(np.clip(0.45 + 0.15 * np.array(textures), 0, 1))


def _minimize_distance(
    predictor: Exportable,
    guards: list[EmbeddingGuard | PixelStatisticsGuard],
    shares: Array,
    low: Array,
    high: Array,
) -> Array:
    """Move `shares` by signed gradient descent until `guards` accept one, and return that first."""
    compute_scores = predictor.get_export_function()[0]

    @tf.function(autograph=False)
    def compute_gradients(x: Tensor) -> tuple[Tensor, Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            ratios = [
                guard.compute_distances(
                    compute_scores(x).embedding if isinstance(guard, EmbeddingGuard) else x, ops
                )
                / guard.threshold
                for guard in guards
            ]
            # The 4-norm bounds the largest ratio, and gives each of them a gradient.
            distances = tf.norm(tf.stack(ratios), ord=4, axis=0)
        return distances, tape.gradient(distances, x, unconnected_gradients="zero")

    momentum = np.zeros_like(shares)
    for step in range(_MAX_STEP_COUNT):
        x = tf.constant(low + shares * (high - low), tf.float32)
        distances, gradients = (tensor.numpy() for tensor in compute_gradients(x))
        if distances.min() < _THRESHOLD_SHARE:
            break
        momentum = 0.7 * momentum + np.nan_to_num(gradients)
        step_size = _STEP_SIZE * (1 - step / _MAX_STEP_COUNT)
        shares = np.clip(shares - step_size * np.sign(momentum), 0, 1)
    return np.asarray(shares[np.argsort(distances)])


def make_sample_array(pipeline: SelectivePipeline) -> Array:
    """Return one raw input within the training range that, if possible, passes every guard."""
    schema, predictor = pipeline.schema, pipeline.predictor
    assert schema is not None and isinstance(predictor, Exportable)
    low, high = _get_training_range(pipeline, schema.max_pixel_value or 1.0)
    shares = _make_candidates([size or 8 for size in schema.shape])
    guards = [g for g in pipeline.guards if isinstance(g, EmbeddingGuard | PixelStatisticsGuard)]
    if guards and isinstance(guards[0], PixelStatisticsGuard):
        shares = guards[0].match_histogram(shares)
    if guards:
        shares = _minimize_distance(predictor, guards, shares, low, high)
    values = low + shares * (high - low)
    candidates = (values.round() if schema.dtype == "uint8" else values).astype(schema.dtype)
    reasons = pipeline.compute_scores(candidates).reason
    return np.asarray(candidates[0 if reasons is None else np.argmax(reasons == PASSED)])
