"""Text columns in a TensorFlow graph. `encode_texts` mirrors `TextColumn.encode`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_risan.inputs.table.cells import MISSING_VALUES
from keras_risan.inputs.table.text import CLEANUP_RULES
from keras_risan.utils.types import Tensor


def _encode_text(texts: Tensor, width: int) -> Tensor:
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")  # Invalid bytes become U+FFFD.
    for pattern, replacement in CLEANUP_RULES:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    texts = tf.strings.substr(texts, 0, width, unit="UTF8_CHAR")
    code_points = tf.strings.unicode_decode(texts, "UTF-8").to_tensor(shape=(None, width))
    is_missing = tf.equal(tf.strings.lower(texts)[:, None], sorted(MISSING_VALUES))
    is_missing = tf.reduce_any(is_missing, axis=1, keepdims=True)
    return tf.where(is_missing, np.nan, tf.cast(code_points, tf.float32))


def encode_texts(cells: Tensor, widths: Sequence[int]) -> Tensor:
    """Return the slots of each column of the (rows, columns) strings `cells`, side by side."""
    columns = [_encode_text(cells[:, index], width) for index, width in enumerate(widths)]
    return tf.concat(columns, axis=1)


def decode_texts(slots: Tensor) -> Tensor:
    """Return the string in each row of one text column's slots."""
    code_points = tf.cast(tf.where(slots > 0, slots, 0), tf.int32)
    return tf.strings.unicode_encode(tf.RaggedTensor.from_tensor(code_points, padding=0), "UTF-8")


def map_unpadded_rows(network: Any, tokens: dict[str, Tensor], output_size: int) -> Tensor:
    """Apply `network` to each row without its padding, so that memory is bounded per request."""

    def compute_row(row: dict[str, Tensor]) -> Tensor:
        length = tf.math.count_nonzero(row["padding_mask"])
        return network({key: value[None, :length] for key, value in row.items()}, training=False)[0]

    return tf.map_fn(compute_row, tokens, fn_output_signature=tf.TensorSpec((output_size,)))
