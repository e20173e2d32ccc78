"""The category column type, which is also the fallback of type inference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_risan.inputs.table.cells import MISSING_VALUES, count_values, map_normalized
from keras_risan.inputs.table.column import UNKNOWN_CATEGORY, Column
from keras_risan.inputs.table.number_parsing import is_multi_select
from keras_risan.inputs.table.profile import LOW_CARDINALITY, ColumnProfile
from keras_risan.inputs.table.unused import EmptyColumn, FreeTextColumn, IdColumn, has_id_name
from keras_risan.utils.types import Array, Namespace, Tensor

_POSTAL_NAME = re.compile(
    r"(^| )((zip|postal|post|pin|area|fips) ?(code|cd)|zip[45]?|plz|postleitzahl|fips|cep"
    r"|(code|codigo|código) postal)( ?\d)?$"
)


def is_postal_column(profile: ColumnProfile) -> bool:
    return bool(_POSTAL_NAME.search(" ".join(profile.words)))


def is_code_column(profile: ColumnProfile) -> bool:
    """Return whether the column holds codes, whose digits, if any, are not quantities."""
    dtype = profile.cells.dtype
    if pd.api.types.is_bool_dtype(dtype) or is_postal_column(profile) or has_id_name(profile):
        return True
    if isinstance(dtype, pd.CategoricalDtype):
        return profile.distinct_count <= max(LOW_CARDINALITY, profile.present_count / 2)
    if pd.api.types.is_numeric_dtype(dtype):
        return False
    numbers = profile.sample_numbers[np.isfinite(profile.sample_numbers)]
    if profile.distinct_count > profile.present_count / 2 or (np.abs(numbers) >= 1e15).any():
        return False
    texts = {text.strip() for text in profile.sample_texts}
    if len({len(text) for text in texts}) == 1 and all(map(str.isdecimal, texts)):
        # Zero padding marks a code. Shorter padded values may be months or times of day.
        return any(len(text) >= 5 and text.startswith("0") for text in texts)
    return profile.decimal_separator == "." and is_multi_select(texts)


@dataclass(frozen=True)
class CategoryColumn(Column):
    """Categories, encoded as their index in `categories`, or `UNKNOWN_CATEGORY`.

    Attributes:
        categories: Every normalized training value, most frequent first.
        unknown_is_missing: Whether an unseen value is encoded as NaN, as format 1 did.
    """

    categories: tuple[str, ...] = ()
    unknown_is_missing: bool = False

    kind = "category"
    title = "Categories"
    options = ("category",)
    is_categorical = True

    @classmethod
    def infer(cls, profile: ColumnProfile) -> Column:
        if profile.is_numeric or is_code_column(profile):
            return cls.fit(profile)
        distinct_count, row_count = profile.distinct_count, len(profile.cells)
        if distinct_count > max(LOW_CARDINALITY, profile.present_count / 2):
            if any(" " in text.strip() for text in profile.sample_texts):
                return FreeTextColumn(profile.name)
            if distinct_count > 0.9 * profile.present_count:
                is_key = distinct_count >= 0.98 * row_count
                return IdColumn(profile.name) if is_key else FreeTextColumn(profile.name)
        return IdColumn(profile.name) if distinct_count == row_count > 10 else cls.fit(profile)

    @classmethod
    def fit(cls, profile: ColumnProfile, option: str = "") -> Column:
        categories = tuple(profile.value_counts)
        return cls(profile.name, categories) if categories else EmptyColumn(profile.name)

    def refit(self, cells: pd.Series) -> Self:
        return replace(self, categories=tuple(count_values(cells)))

    @cached_property
    def codes(self) -> dict[str, float]:
        """The code of each normalized value that is known or missing."""
        digits = {
            text: code for code, text in enumerate(self.categories) if re.fullmatch("[0-9]+", text)
        }
        width = max(map(len, digits), default=0)
        # A reader that parses "01505" as a number drops its zero. Later entries take precedence.
        aliases = [
            (alias, code)
            for text, code in reversed(digits.items())
            for alias in (text.lstrip("0") or "0", text.zfill(width))
        ]
        exact = reversed([(text, code) for code, text in enumerate(self.categories)])
        return dict.fromkeys(MISSING_VALUES, np.nan) | dict(aliases) | dict(exact)

    @property
    def unknown_code(self) -> float:
        return np.nan if self.unknown_is_missing else float(UNKNOWN_CATEGORY)

    def encode(self, cells: pd.Series) -> Array:
        codes, unknown_code = self.codes, self.unknown_code
        return map_normalized(cells, lambda text: codes.get(text, unknown_code)).astype(float)

    @classmethod
    def encode_tensors(cls, ops: Namespace, columns: Sequence[Self], cells: Tensor) -> Tensor:
        tables = [column.codes for column in columns]
        return ops.look_up_values(cells, tables, [column.unknown_code for column in columns])

    def format_value(self, slots: Any) -> str:
        code = float(np.ravel(slots)[0])
        if np.isnan(code):
            return "missing"
        return self.categories[int(code)] if 0 <= code < len(self.categories) else "unseen value"

    def get_sample_value(self) -> str:
        return self.categories[0] if self.categories else ""
