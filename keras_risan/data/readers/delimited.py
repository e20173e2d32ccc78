"""CSV, TSV and other delimited text.

The dialect is inferred from the first lines. pyarrow then tokenizes block by block. A block that
it cannot handle, such as one with ragged rows or padded quotes, goes through the `csv` module.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from keras_risan.data.readers import layout
from keras_risan.data.readers.layout import SAMPLE_ROWS, TableFile
from keras_risan.utils.errors import RisanError

_DELIMITERS = ("\t", ";", ",", "|", " ")
_BLOCK_CHARACTERS = 2**22
_MAX_FIELD_CHARACTERS = 2**26
_SENTINEL = "\x1e"


def split_lines(lines: Iterable[str], delimiter: str, quote: str = '"', **dialect: Any) -> Any:
    # The default limit of 128 KiB per field would reject a long document.
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_CHARACTERS))
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, **dialect)


def _score_delimiter(lines: Sequence[str], delimiter: str) -> float:
    """Return the share of rows that `delimiter` splits into the most common number of fields."""
    if not any(delimiter in line for line in lines):
        return 0
    rows = split_lines(lines, delimiter)
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    # Spaces also occur within cells, so they win only when nothing else comes close.
    return count / widths.total() * (0.5 if delimiter == " " else 1) if width > 1 else 0


def _infer_delimiter(lines: Sequence[str]) -> str:
    scores = {delimiter: _score_delimiter(lines, delimiter) for delimiter in _DELIMITERS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _tokenize_with_arrow(block: str, delimiter: str, names: Sequence[str]) -> pa.Table | None:
    """Return the block's cells, or None unless it is regular and ends outside quotes."""
    if delimiter == " " and ("  " in block or "\t" in block):
        return None
    is_padded = " " in block and (delimiter + " " in block or "\n " in block or block[0] == " ")
    if is_padded and (delimiter == " " or re.search(f'(?m)(^|{re.escape(delimiter)}) +"', block)):
        return None
    # An open quote would swallow the sentinel row.
    content = f"{block}\n{delimiter.join([_SENTINEL] * len(names))}\n".encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(content), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if any(table.column(index)[-1].as_py() != _SENTINEL for index in (0, len(names) - 1)):
        return None
    table = table.slice(0, len(table) - 1)
    if is_padded:
        return pa.table([pc.utf8_ltrim(column, " ") for column in table.columns], names)
    return table


def _tokenize_with_csv(
    file: TableFile, block: str, stream: TextIO, delimiter: str, names: Sequence[str], offset: int
) -> tuple[pa.Table, int]:
    """Return the block's cells and the number of lines read, which may go on into `stream`."""
    lines = io.StringIO(block).readlines()
    reader, rows = split_lines(chain(lines, stream, ["\n", _SENTINEL]), delimiter), []
    while reader.line_num < len(lines):
        row_number = offset + reader.line_num + 1
        try:
            row = next(reader)
        except csv.Error:  # The field size limit.
            row = [_SENTINEL]
        if row and row[-1].endswith(_SENTINEL):
            raise RisanError(
                f"{file.path.name}, row {row_number:,}: a quote opens and never closes. Remove it."
            )
        if fitted := layout.fit_row(file, row, row_number, len(names)):
            rows.append([cell.lstrip(" ") for cell in fitted])
    return layout.build_table(rows, names), reader.line_num


def _iterate_blocks(
    file: TableFile, block: str, stream: TextIO, delimiter: str, names: Sequence[str], offset: int
) -> Iterator[pa.Table]:
    """Tokenize `block` and then the rest of `stream`, after `offset` lines of header."""
    # Each chunk has a fixed cost per column, so a wide table gets larger blocks.
    block_size = _BLOCK_CHARACTERS * (1 + len(names) // 2_000)
    while block := block + stream.read(block_size) + stream.readline():
        is_quote_open = '"' in block and block.count('"') % 2
        for _ in range(SAMPLE_ROWS):
            if not is_quote_open or not (line := stream.readline()):
                break
            block, is_quote_open = block + line, (is_quote_open + line.count('"')) % 2
        block = block.replace("\0", "")  # Fixed-width exports pad with NUL.
        table, line_count = _tokenize_with_arrow(block, delimiter, names), block.count("\n")
        if table is None:
            table, line_count = _tokenize_with_csv(file, block, stream, delimiter, names, offset)
        yield table
        block, offset = "", offset + line_count


def read_delimited(file: TableFile, lines: list[str], stream: TextIO) -> Iterator[pd.DataFrame]:
    """Yield chunks of text cells from the first `lines` of a file and the rest of `stream`."""
    declaration = re.fullmatch(r"sep=(.)\s*", lines[0]) if lines else None
    if declaration:
        lines = ["\n", *lines[1:]]
    delimiter = declaration[1] if declaration else _infer_delimiter(lines)
    names, skipped_count = layout.find_header(file, list(split_lines(lines, delimiter)))
    reader = split_lines(lines, delimiter)
    list(islice(reader, skipped_count))
    block = "".join(lines[reader.line_num :])
    tables = _iterate_blocks(file, block, stream, delimiter, names, reader.line_num)
    for frame in layout.clean_tables(file, tables):
        frame.attrs["delimiter"] = delimiter
        yield frame
