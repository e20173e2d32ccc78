"""The normalization of `inputs/table/cells.py` in core TensorFlow operations.

TensorFlow has no Unicode normalization or case folding, so both are look-ups in tables that Python's
own `unicodedata` generates at export.
"""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_risan.inputs.table.cells import WHOLE_NUMBER_PATTERN
from keras_risan.utils.types import Array, Tensor

_CODE_POINT_COUNT = 0x30000  # No later character has a decomposition, a case or a combining class.
_HASH_BUCKET_COUNT = 2**63 - 1


class _Mapping(NamedTuple):
    """Replaces `keys[i]` with `values[starts[i]:starts[i + 1]]`."""

    keys: Array
    starts: Array
    values: Array


def _tabulate(function: Callable[[str], str]) -> _Mapping:
    characters = map(chr, range(_CODE_POINT_COUNT))
    changed = {ord(old): new for old in characters if (new := function(old)) != old}
    starts = np.cumsum([0, *map(len, changed.values())])
    values = [ord(character) for text in changed.values() for character in text]
    return _Mapping(*(np.array(array, "int32") for array in (list(changed), starts, values)))


@cache
def _get_tables() -> tuple[_Mapping, _Mapping, Array]:
    """Return the decomposition, the case folding, and the marks with their combining classes."""
    decomposition = _tabulate(partial(unicodedata.normalize, "NFKD"))
    folding = _tabulate(lambda character: " " if character.isspace() else character.casefold())
    classes = np.array([unicodedata.combining(chr(code)) for code in range(_CODE_POINT_COUNT)])
    marks = np.array([np.flatnonzero(classes), classes[classes > 0]], "int32")
    return decomposition, folding, marks


def find_sorted(keys: Array, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Return each query's index in the sorted, nonempty `keys`, and whether it is there."""
    constant = tf.constant(keys)
    indices = tf.minimum(tf.searchsorted(constant, queries), len(keys) - 1)
    return indices, tf.equal(tf.gather(constant, indices), queries)


def _apply_mapping(mapping: _Mapping, codes: Tensor, splits: Tensor) -> tuple[Tensor, Tensor]:
    indices, is_mapped = find_sorted(mapping.keys, codes)
    bounds = tf.constant(mapping.starts)
    # A character without an entry points at itself, after the table's values.
    own_starts = tf.range(tf.size(codes)) + len(mapping.values)
    starts = tf.where(is_mapped, tf.gather(bounds, indices), own_starts)
    limits = tf.where(is_mapped, tf.gather(bounds, indices + 1), own_starts + 1)
    new_splits, sources = tf.raw_ops.RaggedRange(starts=starts, limits=limits, deltas=1)
    return tf.gather(tf.concat([mapping.values, codes], 0), sources), tf.gather(new_splits, splits)


def _order_marks(marks: Array, codes: Tensor, splits: Tensor) -> Tensor:
    """Stably sort each run of combining marks by combining class, as NFKD does."""
    indices, is_mark = find_sorted(marks[0], codes)
    classes = tf.where(is_mark, tf.gather(marks[1], indices), 0)

    def sort_runs() -> Tensor:
        runs = tf.cumsum(tf.cast(~is_mark, tf.int64)) + tf.ragged.row_splits_to_segment_ids(splits)
        return tf.gather(codes, tf.argsort(256 * runs + tf.cast(classes, tf.int64), stable=True))

    is_unordered = tf.reduce_any(is_mark[1:] & (classes[:-1] > classes[1:]))
    return tf.cond(is_unordered, sort_runs, lambda: codes)


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def fold_text(texts: Tensor) -> Tensor:
    """Return `cells.fold_text` of each string in a vector."""
    decomposition, folding, marks = _get_tables()
    splits, codes = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
    codes, splits = _apply_mapping(decomposition, codes, splits)
    codes, splits = _apply_mapping(folding, _order_marks(marks, codes, splits), splits)
    texts = tf.raw_ops.UnicodeEncode(
        input_values=codes, input_splits=splits, output_encoding="UTF-8"
    )
    return tf.strings.strip(tf.strings.regex_replace(texts, "  +", " "))


def normalize_text(texts: Tensor) -> Tensor:
    """Return `cells.normalize_text` of each string in a vector, in decomposed form."""
    texts = tf.strings.regex_replace(fold_text(texts), r"\.$", "")
    return tf.strings.regex_replace(texts, WHOLE_NUMBER_PATTERN, r"\1")


def find_words(texts: Tensor, words: Sequence[str]) -> Tensor:
    """Return the index of each string's normalized form in `words`, or `len(words)`.

    A search of sorted hashes needs no lookup table resource, and so no initialization.
    """
    encoded = np.array([unicodedata.normalize("NFD", word).encode() for word in words], object)
    with tf.init_scope():
        hashes = tf.strings.to_hash_bucket_fast(encoded, _HASH_BUCKET_COUNT).numpy()
    order = np.argsort(hashes)
    queries = tf.strings.to_hash_bucket_fast(normalize_text(texts), _HASH_BUCKET_COUNT)
    indices, is_found = find_sorted(hashes[order], queries)
    return tf.where(is_found, tf.gather(order, indices), len(words))
