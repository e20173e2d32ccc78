"""Excel and OpenDocument workbooks. The largest sheet is read, as its cells are displayed."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from keras_risan.data.readers import layout, streams
from keras_risan.data.readers.layout import SAMPLE_ROWS, TableFile
from keras_risan.utils import limits
from keras_risan.utils.errors import RisanError

_MAX_BYTES = limits.MAX_UNPACKED_BYTES // 8
_PERCENT_STYLE = re.compile(rb'numFmtId="(9|10)"|formatCode="[^"]*%')
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\\.')


def _is_percent_format(number_format: str | None) -> bool:
    return "%" in _FORMAT_LITERAL.sub("", number_format or "")


def _find_percent_cells(content: bytes, sheet_name: str) -> set[tuple[int, int]]:
    """Return the (row, column) indices of cells shown as percentages, which calamine omits."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        import xlrd

        book = xlrd.open_workbook(
            file_contents=content, formatting_info=True, logfile=io.StringIO()
        )
        formats = [book.format_map[style.format_key].format_str for style in book.xf_list]
        styles = {index for index, text in enumerate(formats) if _is_percent_format(text)}
        sheet = book.sheet_by_name(sheet_name)
        indices = ((row, col) for row in range(sheet.nrows) for col in range(sheet.ncols))
        return {index for index in indices if sheet.cell_xf_index(*index) in styles}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/styles.xml" not in archive.namelist():
            return set()
        if not _PERCENT_STYLE.search(archive.read("xl/styles.xml")):
            return set()
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # About features that openpyxl skips.
        sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[sheet_name]
        sheet.reset_dimensions()
        cells = chain.from_iterable(sheet.iter_rows())
        return {(c.row - 1, c.column - 1) for c in cells if _is_percent_format(c.number_format)}


def _format_cell(value: Any, is_percent: bool) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if is_percent:
        return f"{value * 100:.12g}%"
    text = str(int(value)) if value % 1 == 0 else str(value)
    # As text, 4.739 could be 4739 with a thousands separator; 4.7390 cannot.
    return text + "0" if text[-4:-3] == "." and text[-3:].isdigit() else text


def _iterate_rows(file: TableFile) -> Iterator[layout.Row]:
    remedy = "Save the sheet as CSV."
    with streams.open_binary(file.path) as stream:
        content = stream.read(_MAX_BYTES + 1)
    limits.check_limit(len(content), _MAX_BYTES, "bytes", remedy)
    if zipfile.is_zipfile(io.BytesIO(content)):
        streams.check_unpacked_size(io.BytesIO(content), _MAX_BYTES, remedy)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names)
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    except CalamineError as error:
        raise RisanError(f"{file.path.name} cannot be read as a table: {error}") from error
    if sheet.start is None:
        return
    try:
        percent_cells = _find_percent_cells(content, sheet.name)
    except Exception as error:  # openpyxl and xlrd have no common base class for parse errors.
        raise RisanError(
            f"The number formats of {file.path.name} cannot be read ({error}). {remedy}"
        ) from error
    for row_index, row in enumerate(sheet.iter_rows()):  # From row 0, and the first used column.
        columns = enumerate(row, sheet.start[1])
        yield [_format_cell(value, (row_index, index) in percent_cells) for index, value in columns]


def read_excel(file: TableFile) -> Iterator[pd.DataFrame]:
    rows = _iterate_rows(file)
    head = list(islice(rows, SAMPLE_ROWS))
    names, skipped_count = layout.find_header(file, head)
    numbered = enumerate(chain(head[skipped_count:], rows), skipped_count + 1)
    fitted = (layout.fit_row(file, row, number, len(names)) for number, row in numbered)
    return layout.clean_tables(file, layout.iterate_tables(fitted, names))
