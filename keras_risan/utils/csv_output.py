"""CSV output in which no cell is evaluated as a spreadsheet formula."""

import sys
from collections.abc import Callable, Iterable
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_risan.utils.escaping import escape_control_characters, escape_formula
from keras_risan.utils.files import write_atomically

type Escape = Callable[[str], str]


def _escape_cell(text: str, escape: Escape) -> str:
    # A file name that is not valid UTF-8 holds surrogates.
    text = escape(text).encode(errors="backslashreplace").decode()
    needs_quotes = any(character in text for character in ',"\r\n')
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _format_column(values: pd.Series, escape: Escape) -> pa.Array:
    if pd.api.types.is_numeric_dtype(values):
        return pa.array(values, from_pandas=True).cast(pa.large_string())
    if isinstance(values.dtype, pd.StringDtype):
        text = pa.array(values, pa.large_string())
        if pc.all(pc.match_substring_regex(text, r"^(\w[\w .:/-]*)?$")).as_py():
            return text  # Identifiers are all distinct, so escaping each one would be slow.
    codes, distinct = pd.factorize(values)
    cells = [_escape_cell(str(value), escape) for value in distinct.tolist()]
    return pa.array(cells, pa.large_string()).take(pa.array(codes, mask=codes < 0))


def _write_frames(frames: Iterable[pd.DataFrame], stream: TextIO, escape: Escape) -> None:
    separator = pa.scalar(",", pa.large_string())
    for index, frame in enumerate(frames):
        if index == 0:
            stream.write(",".join(_escape_cell(str(name), escape) for name in frame) + "\n")
        columns = [_format_column(values, escape) for _, values in frame.items()]
        lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace")
        stream.write("\n".join([*lines.to_pylist(), ""]))


def write_csv(frames: Iterable[pd.DataFrame], path: Path | None) -> None:
    """Stream `frames` to `path` atomically, or to standard output if `path` is None."""
    if path is None:
        if isinstance(sys.stdout, TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")  # As in a file, whatever the locale.
        escape = escape_control_characters if sys.stdout.isatty() else escape_formula
        _write_frames(frames, sys.stdout, escape)
        return
    with write_atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        _write_frames(frames, file, escape_formula)
