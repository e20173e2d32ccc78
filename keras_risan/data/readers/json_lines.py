"""JSON Lines, or one JSON array of objects. Nested objects become dotted column names."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

import pandas as pd

from keras_risan.data.readers import layout, streams
from keras_risan.data.readers.layout import TableFile
from keras_risan.utils.errors import RisanError

# Numbers stay text, as in a CSV file, so that a cell's type never depends on other rows.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def looks_like_json(lines: list[str]) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:', "".join(lines[:5])))


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, str]:
    cells = {}
    for key, value in record.items():
        if isinstance(value, str):
            cells[prefix + key] = value
        elif isinstance(value, dict):
            cells |= _flatten(value, f"{prefix}{key}.")
        else:
            cells[prefix + key] = "" if value is None else json.dumps(value, ensure_ascii=False)
    return cells


def _iterate_records(file: TableFile, lines: Iterator[str]) -> Iterator[dict[str, str]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        is_array = line.lstrip().startswith("[")
        try:
            value = _DECODER.decode(line + "".join(lines) if is_array else line)
            records = value if is_array else [value]
            if not all(isinstance(record, dict) for record in records):
                raise ValueError("expected an object")
            yield from map(_flatten, records)
        except (ValueError, RecursionError) as error:
            number += getattr(error, "lineno", 1) - 1 if is_array else 0
            raise RisanError(
                f"{file.path.name}, row {number:,}: {getattr(error, 'msg', error)}. The file must "
                "hold one JSON object per line, or one array of objects."
            ) from error


def read_json_lines(file: TableFile, lines: list[str], stream: TextIO) -> Iterator[pd.DataFrame]:
    """Yield chunks of text cells. A first pass collects the keys, since any record may omit one."""
    keys: dict[str, str] = {}
    for record in _iterate_records(file, chain(lines, stream)):
        keys |= record
        layout.check_column_count(len(keys))
    if not keys:
        raise RisanError(f"{file.path.name} is empty.")
    names = layout.make_column_names(list(keys), len(keys))
    with streams.open_text(file.path, stream.encoding) as second_pass:
        records = _iterate_records(file, second_pass)
        rows = ([record.get(key, "") for key in keys] for record in records)
        for table in layout.iterate_tables(rows, names):
            yield table.to_pandas()
