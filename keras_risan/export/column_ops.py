"""The graph operations that a column type's `encode_tensors` composes.

Each takes a (rows, columns) tensor of cells and returns float64 of that shape. Columns are
processed together, so that the graph of a wide table stays small.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import tensorflow as tf
from keras import ops as xp

from keras_risan.export import string_ops
from keras_risan.export.text_ops import encode_texts
from keras_risan.inputs.table import date_parsing
from keras_risan.inputs.table.cells import MISSING_VALUES
from keras_risan.inputs.table.number_parsing import PLAIN_NUMBER_PATTERN
from keras_risan.utils.types import Tensor

__all__ = ["encode_texts", "look_up_values", "parse_dates", "parse_numbers", "tf", "xp"]


def _look_up_cells(
    cells: Tensor, tables: Sequence[Mapping[str, float]], table_indices: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return each cell's value in its column's table, and whether the table has it."""
    words = {word: index for index, word in enumerate(sorted(set().union(*tables)))}
    stride = len(words) + 1
    entries = sorted(
        (index * stride + words[word], value)
        for index, table in enumerate(tables)
        for word, value in table.items()
    )
    keys, values = zip(*entries, strict=True)
    texts, inverse = tf.unique(tf.reshape(cells, [-1]))
    word_indices = tf.gather(string_ops.find_words(texts, list(words)), inverse)
    queries = tf.reshape(word_indices, tf.shape(cells)) + np.array(table_indices, "int64") * stride
    indices, is_found = string_ops.find_sorted(np.array(keys, "int64"), tf.reshape(queries, [-1]))
    found = tf.gather(np.array(values, "float64"), indices)
    return tf.reshape(found, tf.shape(cells)), tf.reshape(is_found, tf.shape(cells))


def look_up_values(
    cells: Tensor, tables: Sequence[Mapping[str, float]], defaults: Sequence[float]
) -> Tensor:
    """Map each normalized cell through its column's table, or else to the column's default."""
    values, is_found = _look_up_cells(cells, tables, range(len(tables)))
    return tf.where(is_found, values, np.array(defaults, "float64"))


def _mark_unparsed(
    values: Tensor, cells: Tensor, missing_words: Sequence[Collection[str]]
) -> Tensor:
    """Replace each infinity in `values` whose cell denotes a missing value with NaN."""
    distinct = {
        words: index for index, words in enumerate(dict.fromkeys(map(tuple, missing_words)))
    }
    tables = [dict.fromkeys([*MISSING_VALUES, *words], np.nan) for words in distinct]
    is_unparsed = tf.math.is_inf(values)
    indices = [distinct[tuple(words)] for words in missing_words]
    nans, is_missing = _look_up_cells(tf.where(is_unparsed, cells, ""), tables, indices)
    return tf.where(is_unparsed & is_missing, nans, values)


def _convert_matches(texts: Tensor, pattern: str) -> Tensor:
    # TensorFlow's conversion fails the whole batch on a string of 32 or more bytes.
    is_match = tf.strings.regex_full_match(texts, pattern) & (tf.strings.length(texts) < 32)
    return tf.strings.to_number(tf.where(is_match, texts, "inf"), tf.float64)


def parse_numbers(cells: Tensor, missing_words: Sequence[Collection[str]]) -> Tensor:
    """Return float64 cells as they are, and parse strings as numbers in JSON's notation."""
    if cells.dtype != tf.string:
        return cells
    values = _convert_matches(tf.strings.strip(cells), PLAIN_NUMBER_PATTERN)
    return _mark_unparsed(values, cells, missing_words)


def _parse_dates_as_days(cells: Tensor, order: str) -> Tensor:
    originals, inverse = tf.unique(tf.reshape(cells, [-1]))
    texts = string_ops.fold_text(originals)
    serial_days = (
        _convert_matches(texts, date_parsing.SERIAL_PATTERN) + date_parsing.EXCEL_EPOCH_DAYS
    )
    rewritten = texts
    for pattern, rewrite in date_parsing.get_date_rewrites(order):
        rewritten = tf.strings.regex_replace(rewritten, pattern, rewrite)
    pattern = date_parsing.DATE_PATTERN
    texts = tf.where(tf.strings.regex_full_match(texts, pattern), texts, rewritten)
    is_date = tf.strings.regex_full_match(texts, pattern)
    joined = tf.strings.regex_replace(
        tf.where(is_date, texts, "1970-01-01"), pattern, r"\1 \2 \3 0\4 0\5 0\6 _\7"
    )
    parts = tf.reshape(tf.raw_ops.StringSplitV2(input=joined, sep=" ").values, [-1, 7])
    fields = tf.unstack(tf.strings.to_number(parts[:, :6], tf.float64), 6, axis=1)
    days = date_parsing.compute_days(tf, fields, parts[:, 6] == "_a", parts[:, 6] == "_p")
    return tf.reshape(tf.gather(tf.where(is_date, days, serial_days), inverse), tf.shape(cells))


def parse_dates(
    cells: Tensor, orders: Sequence[str], missing_words: Sequence[Collection[str]]
) -> Tensor:
    """Return `date_parsing.parse_dates_as_days` of each column, under its own order."""
    days = tf.zeros(tf.shape(cells), tf.float64)
    for order in sorted(set(orders)):
        has_order = np.equal(orders, order)
        days = tf.where(
            has_order, _parse_dates_as_days(tf.where(has_order, cells, ""), order), days
        )
    return _mark_unparsed(days, cells, missing_words)
