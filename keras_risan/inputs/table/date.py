"""The date column type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_risan.inputs.table import date_parsing
from keras_risan.inputs.table.cells import list_unparsed_words
from keras_risan.inputs.table.column import Column, FormatEvidence
from keras_risan.inputs.table.numeric import describe_missing_words
from keras_risan.inputs.table.profile import ColumnProfile
from keras_risan.utils.errors import RisanError, format_option
from keras_risan.utils.types import Array, Namespace, Tensor

_DATE_WORDS = {"date", "datum", "fecha", "datetime", "timestamp", "dob", "birthdate", "birthday"}
_DATE_SUFFIXES = {"on", "at", "dt", "day", "when"}
_QUANTITY_WORDS = {"to", "per", "since", "amount", "price", "total", "count", "sales", "revenue"}
_ORDER_NAMES = {"ymd": "year-first", "dmy": "day-first", "mdy": "month-first"}


def _has_date_name(words: list[str]) -> bool:
    if not words or _QUANTITY_WORDS.intersection(words):
        return False
    return bool(_DATE_WORDS.intersection(words)) or words[-1] in _DATE_SUFFIXES


def _infer_order(profile: ColumnProfile) -> str:
    counts = date_parsing.count_date_orders(profile.cells)
    if not any(counts.values()):
        return "ymd"
    for order, other in (("dmy", "mdy"), ("mdy", "dmy")):
        if counts[order] > 20 * counts[other]:
            return order
    option = format_option("columns", {profile.name: "date-dmy"})
    example = next(filter(date_parsing.is_date_text, profile.sample_texts), "")
    raise RisanError(
        f"The dates in column {profile.name!r}, such as {example!r}, could have the day or the "
        f"month first. Specify which with {option}, or with date-mdy."
    )


@dataclass(frozen=True)
class DateColumn(Column):
    """Dates and times, encoded as days since 1970 minus `offset`.

    Attributes:
        order: The order of the fields of a date such as 01/02/2024. ISO dates are always accepted.
        offset: The median training date.
        missing_words: Normalized words that stood for a date in training.
    """

    order: str = "ymd"
    offset: float = 0.0
    missing_words: tuple[str, ...] = ()

    kind = "date"
    title = "Dates"
    options = ("date", "date-dmy", "date-mdy")
    periods = (365.2425, 7.0, 1.0)  # The season, the weekday and the hour.

    @property
    def is_time(self) -> bool:
        return True

    @classmethod
    def infer(cls, profile: ColumnProfile) -> Column | None:
        if profile.is_numeric:  # Excel serial numbers, or YYYYMMDD.
            if not _has_date_name(profile.words):
                return None
            days = date_parsing.parse_dates_as_days(profile.sample, "ymd")
            is_date = np.isfinite(days).any() and not (np.abs(days) > 30_000).any()
        else:
            texts = pa.array(profile.sample_texts, pa.large_string())
            is_date = date_parsing.find_dates(texts).sum() >= 0.9 * max(len(texts), 1)
        return cls.fit(profile) if is_date else None

    @classmethod
    def fit(cls, profile: ColumnProfile, option: str = "") -> Column:
        order = option.removeprefix("date").removeprefix("-") or _infer_order(profile)
        days = date_parsing.parse_dates_as_days(profile.cells, order)
        words = list_unparsed_words(profile.cells, days)
        return cls(profile.name, order, missing_words=words)._fit_offset(days)

    def refit(self, cells: pd.Series) -> Self:
        return self._fit_offset(date_parsing.parse_dates_as_days(cells, self.order))

    def _fit_offset(self, days: Array) -> Self:
        finite = days[np.isfinite(days)]
        return replace(self, offset=float(np.median(finite).round()) if len(finite) else 0.0)

    def encode(self, cells: pd.Series) -> Array:
        return date_parsing.parse_dates_as_days(cells, self.order, self.missing_words) - self.offset

    def encode_with_evidence(self, cells: pd.Series) -> tuple[Array, FormatEvidence | None]:
        values = self.encode(cells)
        if not np.isinf(values).any():
            return values, None
        counts = date_parsing.count_date_orders(cells)
        stored_count = counts.get(self.order, int(np.isfinite(values).sum()))
        # A year-first column can parse neither of the other orders.
        other_count = sum(counts.values()) - (
            0 if self.order == "ymd" else stored_count + counts["either"]
        )
        return values, FormatEvidence(
            f"{_ORDER_NAMES[self.order]} dates",
            "Write the dates as YYYY-MM-DD.",
            stored_count,
            other_count,
            other_count + counts["either"],
        )

    @classmethod
    def encode_tensors(cls, ops: Namespace, columns: Sequence[Self], cells: Tensor) -> Tensor:
        orders = [column.order for column in columns]
        days = ops.parse_dates(cells, orders, [column.missing_words for column in columns])
        return days - np.array([column.offset for column in columns])

    def format_value(self, slots: Any) -> str:
        value = float(np.ravel(slots)[0])
        if not np.isfinite(value):
            return "missing" if np.isnan(value) else "unparsable"
        minutes = round((value + self.offset) * date_parsing.SECONDS_PER_DAY / 60)
        return str(np.datetime64(minutes, "m")).removesuffix("T00:00").replace("T", " ")

    def get_sample_value(self) -> str:
        return self.format_value(0.0)

    def describe_format(self) -> list[str]:
        return describe_missing_words(self.name, self.missing_words)
