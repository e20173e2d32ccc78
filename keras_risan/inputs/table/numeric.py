"""The number column type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_risan.inputs.table import number_parsing
from keras_risan.inputs.table.categorical import is_code_column
from keras_risan.inputs.table.cells import list_unparsed_words
from keras_risan.inputs.table.column import Column, FormatEvidence
from keras_risan.inputs.table.profile import LOW_CARDINALITY, ColumnProfile
from keras_risan.utils.errors import format_names
from keras_risan.utils.types import Array, Namespace, Tensor


def describe_missing_words(name: str, words: Sequence[str]) -> list[str]:
    return [f"In {name!r}, {format_names(words, 3)} count as missing."] if words else []


def _infer_signs(profile: ColumnProfile) -> tuple[bool, str]:
    """Return whether the cells are percentages, and their currency sign if they have only one."""
    if not number_parsing.find_signs(profile.sample, number_parsing.CURRENCY_SIGNS + "%").any():
        return False, ""
    text, numbers = "".join(profile.sample_texts), profile.sample_numbers
    currencies = [sign for sign in number_parsing.CURRENCY_SIGNS if sign in text]
    # A zero is often typed without its sign.
    is_percentage = text.count("%") > np.count_nonzero(numbers[np.isfinite(numbers)]) / 2
    return bool(is_percentage), currencies[0] if len(currencies) == 1 else ""


@dataclass(frozen=True)
class NumberColumn(Column):
    """Numbers, encoded as `value - offset`.

    Attributes:
        decimal_separator: That of the training cells.
        offset: Moves a column that is far from zero near it, to keep its precision in float32.
        unit: The suffix of the training cells, such as "kg".
        missing_words: Normalized words that stood for a number in training.
        magnitude_range: The smallest and largest nonzero magnitude in training, if known. It
            resolves a cell such as `1.234`, whose two readings differ by a factor of 1,000.
        is_integer: Whether no training cell had three decimals or a fraction.
        median: Of the training values, for the sample request.
        median_magnitude: Of the nonzero training values, if known.
        has_percent_sign: Whether the training cells were written like `85%`, if known.
        currency: The currency sign of the training cells, if they had exactly one.
        increases_with_time: Whether it does so in training, as a timestamp or a counter does.
    """

    decimal_separator: str = "."
    offset: float = 0.0
    unit: str = ""
    missing_words: tuple[str, ...] = ()
    magnitude_range: tuple[float, ...] = ()
    is_integer: bool = False
    median: float | None = None
    median_magnitude: float | None = None
    has_percent_sign: bool | None = None
    currency: str = ""
    increases_with_time: bool = False

    kind = "number"
    title = "Numbers"
    options = ("number",)
    serving_dtype = "float64"

    @property
    def is_time(self) -> bool:
        return self.increases_with_time

    @classmethod
    def infer(cls, profile: ColumnProfile) -> Column | None:
        if is_code_column(profile):
            return None
        has_many_values = profile.distinct_count > LOW_CARDINALITY
        if profile.is_numeric:
            has_words = np.isinf(profile.parsed_numbers[0]).any()
            return cls.fit(profile) if has_many_values or not has_words else None
        if not has_many_values:
            return None
        if unit := number_parsing.infer_unit(profile.sample_texts):
            parsed = number_parsing.parse_numbers_inferring_separator(
                profile.cells, profile.decimal_separator, unit
            )
            return cls._from_values(profile, *parsed, unit)
        words = list_unparsed_words(profile.sample, profile.sample_numbers)
        is_mostly_numeric = np.isfinite(profile.sample_numbers).mean() > 0.3 and len(words) <= 5
        return cls.fit(profile) if is_mostly_numeric else None

    @classmethod
    def fit(cls, profile: ColumnProfile, option: str = "") -> Column:
        return cls._from_values(profile, *profile.parsed_numbers)

    @classmethod
    def _from_values(
        cls, profile: ColumnProfile, values: Array, separator: str, unit: str = ""
    ) -> Self:
        has_percent_sign, currency = _infer_signs(profile)
        column = cls(
            profile.name, separator, unit=unit, has_percent_sign=has_percent_sign, currency=currency
        )
        if np.isinf(values).any():
            # A cell that only the other separator parses is a number, not a word.
            other_separator = number_parsing.OTHER_SEPARATOR[separator]
            other_values = number_parsing.parse_numbers(profile.cells, other_separator, unit=unit)
            words = list_unparsed_words(profile.cells, np.where(np.isinf(values), other_values, 0))
            column = replace(column, missing_words=tuple(w for w in words if "inf" not in w))
        return column._fit_statistics(profile.cells, values)

    def refit(self, cells: pd.Series) -> Self:
        values = number_parsing.parse_numbers(cells, self.decimal_separator, unit=self.unit)
        return self._fit_statistics(cells, values)

    def _fit_statistics(self, cells: pd.Series, values: Array) -> Self:
        finite = values[np.isfinite(values)]
        if not len(finite):
            return replace(self, offset=0.0, magnitude_range=(), is_integer=False, median=None)
        magnitudes = np.abs(finite[finite != 0])
        bounds = (float(magnitudes.min()), float(magnitudes.max())) if len(magnitudes) else ()
        with np.errstate(over="ignore", invalid="ignore"):
            median = float(np.nan_to_num(np.median(finite)))
            offset = median if abs(finite.mean()) > 1e3 * finite.std() else 0.0
        is_integer = bool((finite == finite.round()).all())
        column = replace(
            self, offset=offset, magnitude_range=bounds, is_integer=is_integer, median=median
        )
        if len(magnitudes):
            column = replace(column, median_magnitude=float(np.median(magnitudes)))
        if is_integer and np.isinf(column._parse_cells(cells)[0][np.isfinite(values)]).any():
            return replace(column, is_integer=False)  # Integers written as 12.000.
        return column

    def _is_in_range(self, values: Array, tolerance: float) -> Array:
        low, high = self.magnitude_range or (0.0, np.inf)
        return np.asarray(
            (np.abs(values) >= low / tolerance) & (np.abs(values) <= high * tolerance)
        )

    def encode(self, cells: pd.Series) -> Array:
        return self.encode_with_evidence(cells)[0]

    def encode_with_evidence(self, cells: pd.Series) -> tuple[Array, FormatEvidence | None]:
        values, evidence = self._parse_cells(cells)
        if self.has_percent_sign:
            is_invalid, percent_evidence = self._find_fractions(cells, values)
            values[is_invalid] = np.inf
            if percent_evidence.other_count > percent_evidence.stored_count:
                evidence = percent_evidence
        elif self.has_percent_sign is False and 0 < max(self.magnitude_range, default=0) <= 2:
            # Among values this small, `3%` may stand for 0.03 or for 3.
            values[number_parsing.find_signs(cells, "%") & (values != 0)] = np.inf
        if self.currency:
            other_currencies = number_parsing.CURRENCY_SIGNS.replace(self.currency, "")
            values[number_parsing.find_signs(cells, other_currencies)] = np.inf
        return values - self.offset, evidence

    def _find_fractions(self, cells: pd.Series, values: Array) -> tuple[Array, FormatEvidence]:
        """Find cells such as `0.85` for 85%, which is how pandas reads a spreadsheet's percentage.

        The mask holds those that are also smaller than every training value.
        """
        is_bare = np.isfinite(values) & (values != 0) & ~number_parsing.find_signs(cells, "%")
        is_small = np.abs(values) < (self.median_magnitude or 0) / 10
        is_fraction = is_bare & is_small & self._is_in_range(100 * values, 1.5)
        count = int(is_fraction.sum())
        evidence = FormatEvidence(
            "percentages such as '85%'",
            "Write 85% or 85, not 0.85.",
            int(is_bare.sum()) - count,
            count,
            count,
        )
        return is_fraction & ~self._is_in_range(values, 1), evidence

    def _parse_cells(self, cells: pd.Series) -> tuple[Array, FormatEvidence | None]:
        separator = self.decimal_separator
        values, is_text = number_parsing.parse_plain_numbers(cells, separator)
        if not is_text.any():
            return values, None
        needs_parsing = np.isinf(values)
        if not self.magnitude_range or self.magnitude_range[1] >= 500:
            needs_parsing |= number_parsing.find_three_decimals(cells, separator)
        needs_parsing &= is_text
        counts = np.array([(is_text & ~needs_parsing & (values != np.floor(values))).sum(), 0, 0])
        if needs_parsing.any():
            readings = number_parsing.parse_formatted_numbers(
                cells[needs_parsing], self.missing_words, self.unit
            )
            other_values = readings[number_parsing.OTHER_SEPARATOR[separator]]
            values[needs_parsing], more_counts = self._resolve(readings[separator], other_values)
            counts += more_counts
        evidence = FormatEvidence(
            f"the decimal separator {separator!r}",
            f"Write the numbers with {separator!r} as the decimal separator.",
            *counts.tolist(),
        )
        return values, evidence

    def _resolve(self, stored: Array, other: Array) -> tuple[Array, list[int]]:
        """Choose between each cell's readings under the stored and the other separator."""
        is_stored_valid, is_other_valid = np.isfinite(stored), np.isfinite(other)
        is_ambiguous = is_stored_valid & is_other_valid & (stored != other)
        is_contested = is_ambiguous & self._is_in_range(other, 2)
        if self.is_integer:
            is_contested &= np.abs(other) > np.abs(stored)
        is_other = (is_other_valid & ~is_stored_valid) | (
            is_contested & ~self._is_in_range(stored, 10)
        )
        is_undecided = is_contested & ~is_other
        is_suspect = is_undecided & self.is_integer  # Three decimals in a column of integers.
        is_stored = (is_stored_valid & ~is_other_valid) | (is_ambiguous & ~is_contested)
        values = np.where(is_other, other, np.where(is_suspect, np.inf, stored))
        return values, [mask.sum() for mask in (is_stored, is_other | is_suspect, is_undecided)]

    @classmethod
    def encode_tensors(cls, ops: Namespace, columns: Sequence[Self], cells: Tensor) -> Tensor:
        values = ops.parse_numbers(cells, [column.missing_words for column in columns])
        return values - np.array([column.offset for column in columns])

    def format_value(self, slots: Any) -> str:
        value = float(np.ravel(slots)[0])
        if not np.isfinite(value):
            return "missing" if np.isnan(value) else "unparsable"
        return f"{value + self.offset:.{12 if self.offset else 6}g} {self.unit}".rstrip()

    def get_sample_value(self) -> float:
        return self.offset if self.median is None else self.median

    def describe_format(self) -> list[str]:
        notes = [f"In {self.name!r}, 85% is read as 85."] if self.has_percent_sign else []
        return notes + describe_missing_words(self.name, self.missing_words)
