"""Parsing numbers. A missing cell becomes NaN, and an unparsable cell becomes infinity."""

import re
from collections.abc import Collection
from decimal import Decimal
from itertools import islice
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_risan.inputs.table.cells import (
    Cells,
    factorize_cells,
    fold_texts,
    mark_unparsed,
    match_pattern,
    to_arrow,
    to_numpy,
)
from keras_risan.utils.types import Array

CURRENCY_SIGNS = "$€£¥₹"
OTHER_SEPARATOR = {".": ",", ",": "."}
PLAIN_NUMBER_PATTERN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_NUMBER_PATTERNS = {
    decimal: rf"^-?(([1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}|\d+)([{decimal}]\d*)?"
    rf"|[{decimal}]\d+)(e[+-]?\d+)?$"
    for decimal, group in OTHER_SEPARATOR.items()
}
_REWRITES = (
    ("\u2212", "-"),
    (rf" ?[{CURRENCY_SIGNS}%] ?|^\+", ""),
    ("\\b[ '\u2019](\\d{3})\\b", r"\1"),  # Spaces and apostrophes as thousands separators.
    (r"^\((.*)\)$|^(.+)-$", r"-\1\2"),  # Accounting notation for negative numbers.
)
_UNIT = re.compile(r"\s*[+-]?\d[\d.,]*\s*((?:[^\W\d_]|°)[^\s\d]{0,9})\s*")
_NUMBER_START_PATTERN = "^[^A-Za-z]*([0-9]|[^ -~])"
_SAMPLE_SIZE = 200


def find_typed_numbers(cells: pd.Series) -> Array:
    """Return the mask of the cells that are stored as numbers, and so have no separator."""
    if cells.dtype == object:
        return np.array([isinstance(cell, Real | Decimal) for cell in cells.tolist()], bool)
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    dtype = cells.dtype.categories.dtype if is_categorical else cells.dtype
    return np.full(len(cells), pd.api.types.is_numeric_dtype(dtype))


def _cast_plain_texts(texts: pa.Array, decimal_separator: str) -> Array:
    if decimal_separator == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "_"), ",", ".")
    is_empty = to_numpy(pc.binary_length(texts)) == 0
    if is_empty.any():
        texts = pc.if_else(is_empty, pa.scalar(None, texts.type), texts)
    try:
        if len(texts) > 10 * _SAMPLE_SIZE:  # A cast that fails is slow, so try a sample.
            texts[:_SAMPLE_SIZE].cast(pa.float64())
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        is_plain = pc.match_substring_regex(texts, PLAIN_NUMBER_PATTERN)
        numbers = pc.if_else(is_plain, texts, pa.scalar(None, texts.type)).cast(pa.float64())
    values = np.array(to_numpy(numbers))
    values[~np.isfinite(values)] = np.inf
    values[is_empty] = np.nan
    return values


def find_three_decimals(cells: pd.Series, decimal_separator: str) -> Array:
    """Return the mask of the cells such as `1.234`, where the separator could group thousands."""
    texts = to_arrow(cells)
    indices = to_numpy(pc.find_substring(texts, decimal_separator))
    return np.asarray((indices > 0) & (indices == to_numpy(pc.binary_length(texts)) - 4))


def find_signs(cells: pd.Series, signs: str) -> Array:
    """Return the mask of the cells that contain one of the characters `signs`."""
    if pd.api.types.is_numeric_dtype(cells):
        return np.zeros(len(cells), bool)
    return match_pattern(to_arrow(cells), f"[{signs}]")


def parse_plain_numbers(cells: pd.Series, decimal_separator: str) -> tuple[Array, Array]:
    """Return the values, with infinity where a cell needs `parse_formatted_numbers`, and a text mask."""
    if isinstance(cells.dtype, pd.StringDtype):
        return _cast_plain_texts(to_arrow(cells), decimal_separator), np.ones(len(cells), bool)
    is_text = ~find_typed_numbers(cells)
    if not is_text.any() and cells.dtype != object:
        return np.array(cells.to_numpy(float, na_value=np.nan)), is_text
    values = np.empty(len(cells))
    values[~is_text] = [float(cell) for cell in cells[~is_text].tolist()]
    values[is_text] = _cast_plain_texts(to_arrow(cells[is_text]), decimal_separator)
    return values, is_text


def parse_formatted_numbers(
    cells: Cells, missing_words: Collection[str] = (), unit: str = ""
) -> dict[str, Array]:
    """Parse strings with currency signs, a unit or thousands separators, under each separator."""
    codes, originals = factorize_cells(cells)
    texts = originals
    if not match_pattern(texts, _NUMBER_START_PATTERN).any():  # Most categories take this shortcut.
        values = mark_unparsed(np.full(len(texts), np.inf), texts, frozenset(missing_words))
        return dict.fromkeys(OTHER_SEPARATOR, values[codes])
    if unit:
        texts = pc.replace_substring_regex(
            pc.utf8_trim_whitespace(texts), re.escape(unit) + "$", ""
        )
    texts = fold_texts(texts)
    for pattern, rewrite in _REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, rewrite)
    readings = {}
    for decimal, pattern in _NUMBER_PATTERNS.items():
        is_valid = match_pattern(texts, pattern)
        digits = pc.replace_substring(texts.filter(is_valid), OTHER_SEPARATOR[decimal], "")
        values = np.full(len(texts), np.inf)
        values[is_valid] = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
        readings[decimal] = mark_unparsed(values, originals, frozenset(missing_words))[codes]
    return readings


def parse_numbers(
    cells: pd.Series,
    decimal_separator: str = ".",
    missing_words: Collection[str] = (),
    unit: str = "",
) -> Array:
    """Parse each cell as a number whose decimal separator is `decimal_separator`."""
    values, is_text = parse_plain_numbers(cells, decimal_separator)
    if (is_formatted := is_text & np.isinf(values)).any():
        readings = parse_formatted_numbers(cells[is_formatted], missing_words, unit)
        values[is_formatted] = readings[decimal_separator]
    return values


def _has_separator_evidence(values: Array, other_values: Array) -> bool:
    """Return whether the cells favor the separator that gave `values`, beyond a few typos."""
    is_valid, is_other_valid = np.isfinite(values), np.isfinite(other_values)
    ambiguous_count = (is_valid & is_other_valid & (values != other_values)).sum()
    lead = int((is_valid & ~is_other_valid).sum()) - int((is_other_valid & ~is_valid).sum())
    return bool(lead > 0 and (not ambiguous_count or lead > 1 + 0.03 * ambiguous_count))


def parse_numbers_inferring_separator(
    cells: pd.Series, decimal_separator: str = ".", unit: str = ""
) -> tuple[Array, str]:
    """Parse with `decimal_separator` unless the cells favor the other. Return the one used too."""
    values = parse_numbers(cells, decimal_separator, unit=unit)
    if np.isinf(values).any() and match_pattern(to_arrow(cells), "[.,]").any():
        other_separator = OTHER_SEPARATOR[decimal_separator]
        other_values = parse_numbers(cells, other_separator, unit=unit)
        if _has_separator_evidence(other_values, values):
            return other_values, other_separator
    return values, decimal_separator


def is_multi_select(texts: Collection[str]) -> bool:
    """Return whether distinct strings such as "1,2" are lists of choices, not decimal numbers."""
    if not all(re.fullmatch(r"[1-9]?\d(,[1-9]?\d)*", text, re.ASCII) for text in texts):
        return False
    lists = [[int(part) for part in text.split(",")] for text in texts if "," in text]
    if any(len(choices) > 2 for choices in lists):
        return True
    choices = {choice for pair in lists for choice in pair}
    is_ascending = all(0 < first < last <= 2 * len(choices) for first, last in lists)
    return is_ascending and len({last for _, last in lists}) > 1


def infer_decimal_separator(frame: pd.DataFrame, delimiter: str = "") -> str:
    """Return the decimal separator that the unambiguous cells of a training table favor.

    It settles cells such as `4,739`. Without evidence, a comma in a file whose `delimiter` is a
    semicolon is a decimal separator.
    """
    comma_votes, has_comma = 0, False
    for _, cells in islice(frame.iloc[:_SAMPLE_SIZE].items(), _SAMPLE_SIZE):
        is_text = ~find_typed_numbers(cells)
        texts = to_arrow(cells if is_text.all() else cells[is_text]).unique()
        readings = parse_formatted_numbers(texts)
        point, comma = readings["."], readings[","]
        if _has_separator_evidence(point, comma):
            comma_votes -= 1
        elif _has_separator_evidence(comma, point):
            numeric_texts = texts.filter(~np.isnan(comma)).to_pylist()
            is_weak = delimiter == "," and np.isinf(point).sum() < 10
            comma_votes += not (is_weak or np.isinf(comma).any() or is_multi_select(numeric_texts))
        else:
            has_comma |= bool((np.abs(comma) < np.abs(point)).any())
    is_comma = comma_votes > 0 or (comma_votes == 0 and delimiter == ";" and has_comma)
    return "," if is_comma else "."


def infer_unit(texts: Collection[str]) -> str:
    """Return the single unit that follows most of these numbers, as in "70 kg", or ""."""
    units = [match[1] for text in texts if (match := _UNIT.fullmatch(text))]
    return units[0] if len(set(units)) == 1 and len(units) > len(texts) / 2 else ""
