"""Select the reader for a table file."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice

import pandas as pd
import pyarrow as pa

from keras_risan.data.readers import streams
from keras_risan.data.readers.arff import read_arff
from keras_risan.data.readers.delimited import read_delimited
from keras_risan.data.readers.excel import read_excel
from keras_risan.data.readers.json_lines import looks_like_json, read_json_lines
from keras_risan.data.readers.layout import SAMPLE_ROWS, TableFile
from keras_risan.data.readers.parquet import read_parquet
from keras_risan.utils.errors import RisanError

_BINARY_READERS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_excel),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
}
_TEXT_READERS = {
    ".arff": read_arff,
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
}
_FORMAT_ERRORS = (
    csv.Error,
    pa.ArrowInvalid,
    EOFError,
    OSError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def _iterate_text_frames(file: TableFile, suffix: str) -> Iterator[pd.DataFrame]:
    encoding = file.encoding or streams.detect_encoding(file.path)
    with streams.open_text(file.path, encoding) as stream:
        lines = list(islice(stream, SAMPLE_ROWS))
        if lines and lines[0].count("\0") > 1:  # A binary file, or UTF-16 without a BOM.
            raise streams.make_encoding_error(file.path, file.encoding)
        default_reader = read_json_lines if looks_like_json(lines) else read_delimited
        for frame in _TEXT_READERS.get(suffix, default_reader)(file, lines, stream):
            if encoding == "cp1252" and not file.encoding:
                frame.attrs["detected_encoding"] = "Windows-1252"
            yield frame


def iterate_frames(file: TableFile) -> Iterator[pd.DataFrame]:
    """Stream a table in chunks of bounded size."""
    try:
        suffix = streams.get_format_suffix(file.path)
        reader = _BINARY_READERS.get(suffix)
        yield from reader(file) if reader else _iterate_text_frames(file, suffix)
    except UnicodeError as error:
        raise streams.make_encoding_error(file.path, file.encoding) from error
    except _FORMAT_ERRORS as error:
        raise RisanError(f"{file.path.name} cannot be read as a table: {error}") from error


def concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames, keeping the first one's `attrs` and `category` dtypes."""
    if len(frames) == 1:
        return frames[0]
    frame = pd.concat(frames, ignore_index=True)
    frame = frame.astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))
    frame.attrs = frames[0].attrs
    return frame


def read_table(file: TableFile) -> pd.DataFrame:
    return concatenate_frames(list(iterate_frames(file)))
