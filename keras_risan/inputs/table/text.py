"""The text column type: messages and documents, encoded as Unicode code points."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_risan.inputs.table.categorical import is_code_column
from keras_risan.inputs.table.cells import MISSING_VALUES, to_arrow, to_numpy
from keras_risan.inputs.table.column import Column
from keras_risan.inputs.table.profile import LOW_CARDINALITY, ColumnProfile
from keras_risan.utils.types import Array, Namespace, Tensor

MAX_TEXT_LENGTH = 4_096
_MIN_TEXT_LENGTH = 128
_MAX_TRAINING_SLOTS = 2**26  # 256 MB of float32 per column.
_CHUNK_SLOTS = 2**22

# RE2 patterns and their replacements, in order. Arrow and TensorFlow both use RE2, and explicit
# ranges do not depend on either's Unicode version.
_NONCHARACTERS = "".join(rf"\x{{{plane:X}FFFE}}\x{{{plane:X}FFFF}}" for plane in range(17))
CLEANUP_RULES = (
    # Combining accents, so that both Unicode spellings of a letter match; invisible characters.
    (r"[\x{300}-\x{36F}\x{AD}\x{200E}\x{200F}\x{202A}-\x{202E}\x{2060}-\x{2069}\x{FEFF}]+", ""),
    (
        r"[\x00-\x20\x{7F}-\x{A0}\x{1680}\x{2000}-\x{200B}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}"
        rf"\x{{FDD0}}-\x{{FDEF}}\x{{FFFD}}{_NONCHARACTERS}]+",
        " ",
    ),
    (r"^ | $", ""),
)

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han, which are written without spaces.
UNSPACED_SCRIPTS = (
    "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff"
)
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_SCRIPTS}]")
_WORD = re.compile(r"\D*[^\W\d_]\D*")  # A token with a letter and without a digit.


def _clean_texts(texts: pa.Array) -> pa.Array:
    for pattern, replacement in CLEANUP_RULES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _estimate_word_count(text: str) -> float:
    spaced, unspaced_count = _UNSPACED_CHARACTER.subn(" ", text[:200])
    return sum(bool(_WORD.fullmatch(token)) for token in spaced.split()) + unspaced_count / 2


def _select_max_length(cells: pd.Series) -> int:
    lengths = to_numpy(pc.utf8_length(to_arrow(cells)))
    typical_max = np.quantile(lengths[lengths > 0], 0.995) if lengths.any() else 0
    length = min(1.5 * typical_max, MAX_TEXT_LENGTH, _MAX_TRAINING_SLOTS / max(len(cells), 1))
    return max(_MIN_TEXT_LENGTH, 32 * math.ceil(length / 32))


def decode_text(slots: Array) -> str:
    """Return the text in one row's slots; empty if it is missing."""
    return "".join(map(chr, slots[slots > 0].astype(int).tolist()))


@dataclass(frozen=True)
class TextColumn(Column):
    """Natural language. The slots hold the code points, then zeros; all NaN for a missing cell.

    Attributes:
        max_length: The number of characters that are read from the start of each cell.
    """

    max_length: int = _MIN_TEXT_LENGTH

    kind = "message"  # In format 1, "text" is a column that is left out.
    title = "Text"
    options = ("text",)

    @property
    def width(self) -> int:
        return self.max_length

    @classmethod
    def infer(cls, profile: ColumnProfile) -> Column | None:
        """Accept phrases that are mostly unique, and sentences of which new ones keep arriving."""
        if profile.is_numeric or profile.distinct_count <= 10 or is_code_column(profile):
            return None
        texts = set(profile.sample_texts) or set(list(profile.value_counts)[:100])
        word_count = sum(map(_estimate_word_count, texts)) / len(texts)
        # The Good-Turing estimate of the share of new rows that have an unseen value.
        unseen_share = list(profile.value_counts.values()).count(1) / profile.present_count
        is_phrase = word_count >= 1.5 and unseen_share > 0.4
        is_sentence = word_count >= 4 and unseen_share > 0.01
        has_many_values = profile.distinct_count > LOW_CARDINALITY or unseen_share > 0.9
        return cls.fit(profile) if has_many_values and (is_phrase or is_sentence) else None

    @classmethod
    def fit(cls, profile: ColumnProfile, option: str = "") -> Column:
        return cls(profile.name, _select_max_length(profile.cells))

    def refit(self, cells: pd.Series) -> Self:
        return replace(self, max_length=_select_max_length(cells))

    def encode(self, cells: pd.Series) -> Array:
        texts = to_arrow(cells)
        slots = np.empty((len(texts), self.width), "float32")
        chunk_size = _CHUNK_SLOTS // self.width
        for start in range(0, len(texts), chunk_size):
            cleaned = _clean_texts(texts[start : start + chunk_size])
            cleaned = pc.utf8_slice_codeunits(cleaned, 0, self.width)
            chunk = slots[start : start + chunk_size]
            chunk[:] = np.array(cleaned.to_pylist(), f"U{self.width}")[:, None].view("int32")
            missing_values = pa.array(MISSING_VALUES, cleaned.type)
            chunk[to_numpy(pc.is_in(pc.ascii_lower(cleaned), missing_values))] = np.nan
        return slots

    @classmethod
    def encode_tensors(cls, ops: Namespace, columns: Sequence[Self], cells: Tensor) -> Tensor:
        return ops.encode_texts(cells, [column.width for column in columns])

    def format_value(self, slots: Any) -> str:
        return decode_text(np.ravel(slots)) or "missing"

    def get_sample_value(self) -> str:
        return "sample text"

    def describe_format(self) -> list[str]:
        return [f"In {self.name!r}, the first {self.max_length:,} characters of a cell are read."]
