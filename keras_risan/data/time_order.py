"""The time of each row, from the `split_by` column or from a date that orders the table."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from keras_risan.data.dataset import Dataset
from keras_risan.data.options import DISABLED, ReadOptions
from keras_risan.inputs.table.column import Column
from keras_risan.inputs.table.names import find_column, match_columns, split_words
from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.inputs.table.type_inference import infer_columns
from keras_risan.utils.errors import RisanError, format_option
from keras_risan.utils.types import Array

_TIME_WORDS = {"date", "datetime", "timestamp", "ts", "epoch", "year", "month", "week", "day"}
_BIRTH_NAME = re.compile(r"(?i)birth|born|\bdob\b")
_MIN_ROWS = 50
_SAMPLE_ROWS = 2_000
_MIN_DISTINCT_TIMES = 5
_MIN_RANK_CORRELATION = 0.97
_MIN_TRAINING_SHARE = 0.56  # What is left after test and certification rows.


def _parse_times(values: pd.Series, column: Column | None) -> Array:
    """Return `values` as numbers that increase with time, and are not finite where unparsable."""
    if column is None or not column.is_feature:
        (column,) = infer_columns(values.to_frame())
    if not (column.is_time or isinstance(column, NumberColumn)):
        column = NumberColumn(column.name)
    return np.asarray(column.encode(values), float)


def _has_time_name(name: str) -> bool:
    words = split_words(name)
    is_rate = "per" in words or "of" in words
    return words == ["time"] or (not is_rate and bool(_TIME_WORDS.intersection(words[-1:])))


def _orders_rows(times: Array, directions: Sequence[int] = (1, -1)) -> bool:
    is_present = np.isfinite(times)
    if len(times) < _MIN_ROWS or is_present.mean() < 0.9:
        return False
    ranks = np.unique(times[is_present], return_inverse=True)[1]
    if ranks.max() + 1 < _MIN_DISTINCT_TIMES:
        return False
    # Compared with the sorted values, so that ties do not count as disorder.
    correlations = [np.corrcoef(ranks, np.sort(ranks)[::step])[0, 1] for step in directions]
    return bool(max(correlations) >= _MIN_RANK_CORRELATION)


def _covers_classes(y: Array, times: Array) -> bool:
    """Return whether the earliest rows hold every common class, unlike a table sorted by label."""
    early = y[np.argsort(times, kind="stable")[: round(len(y) * _MIN_TRAINING_SHARE)]]
    totals = np.bincount(y)
    counts = np.bincount(early, minlength=len(totals))
    return bool((counts >= 0.05 * totals)[totals >= 0.05 * len(y)].all())


def _detect_time_order(data: Dataset, frame: pd.DataFrame) -> tuple[str, Array] | None:
    """Return the name and times of the first date column that orders the training rows."""
    is_training = ~data.is_test
    columns = [c for c in data.schema.columns if c.is_time or _has_time_name(c.name)]
    matches = match_columns([column.name for column in columns], frame.columns)
    for column in sorted(columns, key=lambda column: not column.is_time):
        if _BIRTH_NAME.search(column.name) or matches[column.name] is None:
            continue
        with suppress(RisanError):  # Ambiguous dates, in a column that the user left out.
            times = _parse_times(frame[matches[column.name]], column)
            if _orders_rows(times[is_training]):
                known = np.flatnonzero(np.isfinite(times))
                times = np.interp(np.arange(len(times)), known, times[known])
                if not data.classes or _covers_classes(data.y[is_training], times[is_training]):
                    return column.name, times
    return None


def attach_times(data: Dataset, options: ReadOptions) -> Dataset:
    """Return `data` with `times`, if `split_by` names a column or a date orders the rows."""
    if data.frame is None or options.split_by == DISABLED:
        return data
    if options.split_by is None:
        if not (found := _detect_time_order(data, data.frame)):
            return data
        return replace(data, times=found[1], time_column=found[0])
    name = find_column(options.split_by, data.frame.columns)
    column = next((column for column in data.schema.columns if column.name == name), None)
    times = _parse_times(data.frame[name], column)
    if not np.isfinite(times).all():
        raise RisanError(
            f"`split_by` must name a column with a date or a number in every row. Received: {name!r}."
        )
    return replace(data, times=times, time_column=name)


def mark_time_columns(data: Dataset, development: Array) -> Dataset:
    """Mark the numeric columns that increase with time, so that guards accept later values."""
    if data.times is None or data.inferred_columns is None:
        return data
    order = development[np.argsort(data.times[development], kind="stable")]
    sample, schema = data.x[order[:: 1 + len(order) // _SAMPLE_ROWS]], data.schema
    marked = {
        column.name: replace(column, increases_with_time=True)
        for column, slots in zip(schema.features, schema.feature_slices, strict=True)
        if isinstance(column, NumberColumn)
        and (column.name == data.time_column or _orders_rows(sample[:, slots.start], [1]))
    }
    columns = [marked.get(column.name, column) for column in schema.columns]
    return replace(data, schema=replace(schema, columns=columns))


def describe_time_split(data: Dataset) -> str:
    return (
        f"The split follows {data.time_column!r}: the latest rows are held out (split at random "
        f"with {format_option('split_by', DISABLED)})."
    )
