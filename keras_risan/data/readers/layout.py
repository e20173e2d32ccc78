"""Locate a table among a file's rows: title rows, the header, empty rows and a totals row."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_risan.inputs.table.cells import MISSING_VALUES, normalize_text
from keras_risan.inputs.table.date_parsing import find_dates
from keras_risan.inputs.table.names import match_columns
from keras_risan.inputs.table.number_parsing import parse_numbers_inferring_separator
from keras_risan.utils import limits
from keras_risan.utils.errors import RisanError

type Row = list[str]

SAMPLE_ROWS = 200
CELLS_PER_CHUNK = 500_000
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*(e[+-]?\d+)?%?")
_TOTAL = r"\s*((grand |sub)?totals?:?|sum:?)\s*"


@dataclass(frozen=True)
class TableFile:
    """A request to read a table.

    Attributes:
        path: The file, which may be compressed.
        known_names: Column names that mark a row as the header.
        encoding: The text encoding; None to detect it.
        keep_empty_rows: Keep rows of bare delimiters within the table, so that output lines up.
    """

    path: Path
    known_names: Sequence[str] = ()
    encoding: str | None = None
    keep_empty_rows: bool = False


def count_filled(row: Row) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def check_column_count(count: int) -> None:
    limits.check_limit(count, limits.MAX_COLUMNS, "columns", "Leave some out.")


def _count_values(cells: Sequence[str]) -> int:
    """Return how many of `cells` are numbers or dates."""
    others = [cell for cell in cells if not _NUMBER.fullmatch(normalize_text(cell))]
    dates = [cell for cell in others if sum(map(str.isdigit, cell)) >= 3]
    date_count = int(find_dates(pa.array(dates, pa.large_string())).sum()) if dates else 0
    return len(cells) - len(others) + date_count


def _is_header(first: Row, body: Sequence[Row], known_names: Sequence[str]) -> bool:
    """Return whether `first` names the columns of `body`, rather than being another data row."""
    matches = [name for name, match in match_columns(known_names, first).items() if match]
    if _count_values(matches) < len(matches):
        return True
    present = [cell for cell in first if normalize_text(cell) not in MISSING_VALUES]
    if present[:3] == ["0", "1", "2"] and len(set(present)) == len(present):
        return True  # pandas names the columns of an array so.
    votes = 0
    for cell, column in zip(first, zip(*body, strict=False), strict=False):
        values = [text for text in map(normalize_text, column) if text not in MISSING_VALUES]
        if normalize_text(cell) in MISSING_VALUES or not values:
            continue
        if _count_values(values) > 0.9 * len(values):
            if not _count_values([cell]):
                return True
        elif len(set(values)) <= len(values) / 4:
            votes += -1 if normalize_text(cell) in values else 1
    return votes > 0 if votes else not _count_values(present)


def make_column_names(header: Row, width: int) -> list[str]:
    """Return a distinct name for each column; an unnamed one is named by its position."""
    names: dict[str, None] = {}
    for position, name in enumerate(chain(header, [""] * (width - len(header))), 1):
        name = name.strip() or f"column_{position}"
        names[f"{name}_{position}" if name in names else name] = None
    return list(names)


def find_header(file: TableFile, head: list[Row]) -> tuple[list[str], int]:
    """Return the column names, and the number of rows of `head` that precede the data."""
    filled = [index for index, row in enumerate(head) if any(map(str.strip, row))]
    if not filled:
        raise RisanError(f"{file.path.name} is empty.")
    width = Counter(len(head[index]) for index in reversed(filled)).most_common(1)[0][0]
    check_column_count(width)
    median = float(np.median([count_filled(head[index]) for index in filled]))
    # Titles and export metadata above the table are narrower than its rows.
    while len(filled) > 1 and count_filled(head[filled[0]]) <= max(median / 2, min(2, median - 2)):
        if len(head[filled[0]]) == width and _count_values(head[filled[0]][2:]):
            break
        filled.pop(0)
    first, body = head[filled[0]], [head[index] for index in filled[1:]]
    if not _is_header(first, body, file.known_names):
        return make_column_names([], width), filled[0]
    has_only_words = len(body) > 5 and not _count_values(body[0])
    if has_only_words and _count_values(body[1]) and _is_header(body[0], body[1:], ()):
        raise RisanError(
            f"{file.path.name}: rows {filled[0] + 1} and {filled[1] + 1} both look like headers "
            "(names, groups or units). Keep only the one with the column names."
        )
    if len(first) == width - 1 and any(row[-1].strip() for row in body):
        first = ["", *first]  # R writes no name above its row names.
    while len(first) > width and not first[-1].strip():
        first = first[:-1]
    return make_column_names(first, max(width, len(first))), filled[0] + 1


def fit_row(file: TableFile, row: Row, row_number: int, width: int) -> Row | None:
    """Return `row` with `width` fields, or None for a blank line."""
    if len(row) == width:
        return row
    if not count_filled(row):
        return [""] * width if len(row) > width else None
    if len(row) < width or count_filled(row[width:]):
        raise RisanError(
            f"{file.path.name}, row {row_number:,}: expected {width} fields, received {len(row)} "
            f"(first field {row[0][:40]!r}). Correct or remove the row."
        )
    return row[:width]


def build_table(rows: Sequence[Row], names: Sequence[str]) -> pa.Table:
    flat = pa.array(list(chain.from_iterable(rows)), pa.large_string())
    starts = np.arange(len(rows)) * len(names)
    return pa.table({name: flat.take(starts + index) for index, name in enumerate(names)})


def iterate_tables(rows: Iterable[Row | None], names: Sequence[str]) -> Iterator[pa.Table]:
    """Group rows of the right width into chunks, skipping None."""
    remaining = filter(None, rows)
    while chunk := list(islice(remaining, max(1, CELLS_PER_CHUNK // len(names)))):
        yield build_table(chunk, names)


def _match_rows(table: pa.Table, expected: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows whose trimmed cells equal `expected`."""
    mask = np.ones(len(table), bool)
    for column, text in zip(table.itercolumns(), expected, strict=True):
        mask &= pc.equal(pc.utf8_trim_whitespace(column), text).to_numpy()
        if not mask.any():
            break
    return mask


def _is_totals_row(frame: pd.DataFrame) -> bool:
    """Return whether the last row sums the others, rather than having the category "total"."""
    last, body = frame.iloc[-1], frame.iloc[:-1]
    has_label = frame.iloc[:, :2].apply(lambda text: text.str.fullmatch(_TOTAL, case=False))
    if not has_label.iloc[-1].any() or has_label.iloc[:-1].any(axis=None) or body.empty:
        return False
    blank_count = 0
    for name, column in body.items():
        blank_count += not last[name].strip() and (column.str.strip() != "").mean() > 0.99
        values = parse_numbers_inferring_separator(frame[name], ".")[0]
        total, addends = values[-1], values[:-1][np.isfinite(values[:-1])]
        if len(addends) > 2 and np.isfinite(total) and abs(total) > np.abs(addends).max():
            # At least the sum, since `frame` may be only the end of a long file.
            is_bound = len(body) >= SAMPLE_ROWS and total >= np.abs(addends).sum()
            if is_bound or np.isclose(total, addends.sum(), rtol=0.01):
                return True
    return blank_count >= 2


def clean_tables(file: TableFile, tables: Iterable[pa.Table]) -> Iterator[pd.DataFrame]:
    """Drop empty rows and repeated headers, and reject a table with no rows or a totals row."""
    tail, pending_count = None, 0  # Empty rows are held back, in case they only trail the table.
    for table in tables:
        names = table.column_names
        if (is_header := _match_rows(table, names)).any() and len(names) > 1:
            table = table.filter(~is_header)
        filled = np.flatnonzero(~_match_rows(table, [""] * len(names)))
        if not file.keep_empty_rows or len(names) == 1:
            table = table if len(filled) == len(table) else table.take(filled)
        elif len(filled):
            empty_rows = [build_table([[""] * len(names)] * pending_count, names)] * bool(
                pending_count
            )
            pending_count = len(table) - filled[-1] - 1
            table = pa.concat_tables([*empty_rows, table.slice(0, filled[-1] + 1)])
        else:
            pending_count += len(table)
        if len(filled):
            tail = table if tail is None else pa.concat_tables([tail[-SAMPLE_ROWS:], table])
            yield table.to_pandas()
    if tail is None:
        raise RisanError(f"{file.path.name} has a header and no rows.")
    labels = [column[-1].as_py() for column in tail.columns[:2]]
    if any(re.fullmatch(_TOTAL, text, re.IGNORECASE) for text in labels) and _is_totals_row(
        tail.to_pandas()
    ):
        raise RisanError(f"The last row of {file.path.name} is a total, not an example. Remove it.")
