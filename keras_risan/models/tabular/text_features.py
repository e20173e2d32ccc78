"""The layer that turns a text column into a network's features."""

import math
from typing import Any

import keras
from keras import ops

from keras_risan.backend.registration import register_serializable
from keras_risan.predictors.tabular.text_ngrams import NO_NGRAM, hash_ngrams, to_code_points
from keras_risan.utils.types import Json, Tensor

DEFAULT_BUCKET_COUNT = 2_048
_ROW_NORM = 8.0


@register_serializable
class TextFeatures(keras.layers.Layer):
    """Hashed word and character n-grams. The layer has no state, and runs on every backend.

    The input is one text column's slots, of shape (rows, width). The output has the shape
    (rows, 2 * bucket_count): the buckets that the words occupy, then those of the characters.

    Args:
        bucket_count: The number of hash buckets of each half.
    """

    def __init__(self, bucket_count: int = DEFAULT_BUCKET_COUNT, **kwargs: Any) -> None:
        # Half precision cannot represent a code point.
        super().__init__(**kwargs | {"dtype": "float32"})
        self.bucket_count = bucket_count

    def _count_buckets(self, hashes: Tensor) -> Tensor:
        row_count = ops.shape(hashes)[0]
        offsets = ops.arange(row_count, dtype="int32")[:, None] * self.bucket_count
        counts = ops.segment_sum(
            ops.reshape(ops.cast(hashes != NO_NGRAM, "float32"), (-1,)),
            ops.reshape(offsets + ops.mod(hashes, self.bucket_count), (-1,)),
            row_count * self.bucket_count,
        )
        counts = ops.reshape(counts, (-1, self.bucket_count))
        total = ops.maximum(ops.sum(counts, axis=1, keepdims=True), 1)
        return ops.sqrt(counts / total) * (_ROW_NORM / math.sqrt(2))

    def call(self, slots: Tensor) -> Tensor:
        words, _, characters = hash_ngrams(to_code_points(slots, ops), ops)
        return ops.concatenate([self._count_buckets(words), self._count_buckets(characters)], 1)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], 2 * self.bucket_count)

    def get_config(self) -> Json:
        return {**super().get_config(), "bucket_count": self.bucket_count}
