"""Weka's ARFF, dense or sparse."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import pandas as pd

from keras_risan.data.readers import layout
from keras_risan.data.readers.delimited import split_lines
from keras_risan.data.readers.layout import Row, TableFile
from keras_risan.utils.errors import RisanError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:{{(.*)}})?", re.IGNORECASE)
_SPARSE_ENTRY = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]*)")


def _unquote(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[:1] in ("'", '"') else text.strip()


def _split_dense(line: str) -> Row:
    quote = '"' if re.search(r'(^|,)\s*"', line) else "'"
    escape = "\\" if "\\" + quote in line else None
    return next(split_lines([line], ",", quote, escapechar=escape), [])


def _expand_sparse(file: TableFile, line: str, row_number: int, defaults: Row) -> Row:
    row = defaults.copy()
    for index, value in _SPARSE_ENTRY.findall(line):
        if int(index) >= len(row):
            raise RisanError(
                f"{file.path.name}, row {row_number:,}: attribute index {index} is out of range "
                f"for {len(row)} attributes."
            )
        row[int(index)] = _unquote(value)
    return row


def read_arff(file: TableFile, lines: list[str], stream: TextIO) -> Iterator[pd.DataFrame]:
    """Yield chunks of text cells. Nominal attributes have the `category` dtype."""
    numbered = ((number, line.strip()) for number, line in enumerate(chain(lines, stream), 1))
    numbered = ((number, line) for number, line in numbered if not line.startswith("%"))
    header, nominal_values = [], []
    for _, line in numbered:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.match(line):
            header.append(_unquote(match[1]))
            nominal_values.append(_split_dense(match[2] or ""))
    if not header:
        raise RisanError(f"{file.path.name} is empty, or has no @attribute line.")
    layout.check_column_count(len(header))
    names = layout.make_column_names(header, len(header))
    # An omitted sparse entry is 0, which for a nominal attribute is its first value.
    defaults = [values[0].strip() if values else "0" for values in nominal_values]
    rows = (
        _expand_sparse(file, line, number, defaults)
        if line.startswith("{")
        else layout.fit_row(file, _split_dense(line), number, len(names))
        for number, line in numbered
    )
    nominal = [name for name, values in zip(names, nominal_values, strict=True) if values]
    for frame in layout.clean_tables(file, layout.iterate_tables(rows, names)):
        frame = frame.astype(dict.fromkeys(nominal, "category"))
        frame.attrs["declares_categories"] = True
        yield frame
