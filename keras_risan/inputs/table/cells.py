"""Table cells as text, and the normalization under which names and categories are compared.

`export/string_ops.py` derives its lookup tables from the definitions here.
"""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_risan.utils.types import Array

MISSING_VALUES = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014"}
    | {"na", "n/a", "n.a", "nan", "nat", "null", "<na>", "#n/a"}
)
WHOLE_NUMBER_PATTERN = r"^(-?[0-9]+)\.0+$"
_WHOLE_NUMBER = re.compile(WHOLE_NUMBER_PATTERN)

type Cells = pd.Series | pa.Array


def fold_text(text: str) -> str:
    """Return `text` NFKD-normalized and case-folded, with whitespace collapsed and trimmed."""
    return " ".join(unicodedata.normalize("NFKD", text).casefold().split())


def normalize_text(text: str) -> str:
    """Return `fold_text(text)` in composed form, without a trailing `.` or an integer's `.0`."""
    text = fold_text(text).removesuffix(".")
    if text.endswith("0"):
        text = _WHOLE_NUMBER.sub(r"\1", text)
    return unicodedata.normalize("NFC", text)


def _format_cell(value: object) -> str:
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value).encode(errors="replace").decode()  # Arrow rejects lone surrogates.


def to_arrow(cells: Cells) -> pa.Array:
    """Return every cell as a string, empty where missing. Whole floats lose their `.0`."""
    if isinstance(cells, pa.Array):
        return cells
    if isinstance(cells.dtype, pd.StringDtype):
        text = pa.array(cells.array, pa.large_string())
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        return text.fill_null("") if text.null_count else text
    if cells.dtype == object:  # Not factorized, since that would equate True with 1.
        pairs = zip(cells.tolist(), cells.isna().tolist(), strict=True)
        return pa.array(["" if is_na else _format_cell(v) for v, is_na in pairs], pa.large_string())
    codes, values = pd.factorize(cells)
    texts = pa.array(["", *map(_format_cell, values)], pa.large_string())
    return texts.take(codes + 1)


def to_text(cells: pd.Series) -> pd.Series:
    """Return `to_arrow(cells)` as a Series with the same index."""
    return pd.Series(to_arrow(cells), index=cells.index, dtype="str")


def to_numpy(values: pa.Array) -> Array:
    return np.asarray(values.to_numpy(zero_copy_only=False))


def factorize_cells(cells: Cells) -> tuple[Array, pa.Array]:
    """Return each cell's index into the distinct strings, and those strings."""
    encoded = to_arrow(cells).dictionary_encode()
    return to_numpy(encoded.indices), encoded.dictionary


def map_normalized(cells: Cells, function: Callable[[str], float]) -> Array:
    """Apply `function` to the normalized text of each cell, once per distinct cell."""
    codes, texts = factorize_cells(cells)
    return np.asarray(np.array([function(normalize_text(t)) for t in texts.to_pylist()])[codes])


def count_values(cells: Cells) -> dict[str, int]:
    """Count each normalized value that is not missing, by falling count and then by value."""
    codes, texts = factorize_cells(cells)
    counts: dict[str, int] = {}
    for text, count in zip(texts.to_pylist(), np.bincount(codes).tolist(), strict=True):
        if (value := normalize_text(text)) not in MISSING_VALUES:
            counts[value] = counts.get(value, 0) + count
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def match_pattern(texts: pa.Array, pattern: str) -> Array:
    """Return the mask of the strings that match the RE2 `pattern`."""
    return to_numpy(pc.match_substring_regex(texts, pattern))


def fold_texts(texts: pa.Array) -> pa.Array:
    """Return `fold_text` of each string. Only strings with irregular characters go through Python."""
    folded = pc.ascii_lower(texts)
    is_irregular = match_pattern(texts, r"[^ -~]|^ | $|  ")
    if not is_irregular.any():
        return folded
    replacements = [fold_text(text) for text in texts.filter(is_irregular).to_pylist()]
    return pc.replace_with_mask(folded, is_irregular, pa.array(replacements, texts.type))


def mark_unparsed(values: Array, texts: pa.Array, missing_words: frozenset[str]) -> Array:
    """Replace each infinity in `values` whose string denotes a missing value with NaN, in place."""
    indices = np.flatnonzero(np.isinf(values))
    words = MISSING_VALUES | missing_words
    is_missing = [normalize_text(text) in words for text in texts.take(indices).to_pylist()]
    values[indices[np.array(is_missing, bool)]] = np.nan
    return values


def list_unparsed_words(cells: pd.Series, values: Array) -> tuple[str, ...]:
    """Return the most frequent normalized cells among those that parsed to infinity."""
    is_unparsed = np.isinf(values)
    if not is_unparsed.any():
        return ()
    return tuple(sorted(list(count_values(cells[is_unparsed]))[:200]))
