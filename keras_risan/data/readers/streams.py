"""Open a possibly compressed file as text."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from keras_risan.utils import limits
from keras_risan.utils.errors import RisanError, format_names

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # What Excel writes.
_SAMPLE_BYTES = 2**16
_MAX_LINE_LENGTH = 2**26


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _find_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    names = [name for name in names if all(map(is_visible, PurePath(name).parts))]
    if len(names) != 1:
        raise RisanError(
            f"{path.name} must hold one table. Received: {format_names(names) or 'no file'}. "
            "Unpack it, and pass the file or directory."
        )
    return names[0]


def _open_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return archive.open(_find_member(path))  # The member keeps the file open.


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".zip": _open_member,
}


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of the file's content: ".csv" for `a.csv.gz`."""
    suffix = path.suffix.lower()
    if suffix not in _DECOMPRESSORS:
        return suffix
    return PurePath(_find_member(path) if suffix == ".zip" else path.stem).suffix.lower()


def open_binary(path: Path) -> Any:
    decompress = _DECOMPRESSORS.get(path.suffix.lower())
    return decompress(path) if decompress else path.open("rb")


def check_unpacked_size(file: Any, limit: int, remedy: str) -> None:
    with zipfile.ZipFile(file) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    limits.check_limit(size, limit, "unpacked bytes", remedy)


def _read_non_ascii_sample(path: Path) -> bytes:
    """Return the first block that is not plain ASCII, ending on a character boundary."""
    with open_binary(path) as stream:
        while (block := stream.read(_SAMPLE_BYTES)) and block.isascii():
            pass
        sample = bytearray(block)
        while not sample[-2:].isascii() and len(sample) < 16 * _SAMPLE_BYTES:
            if not (pair := stream.read(2)):
                break
            sample += pair
    return bytes(sample)


def make_encoding_error(path: Path, encoding: str | None) -> RisanError:
    return RisanError(
        f"{path.name} is not {encoding or 'UTF-8, UTF-16 or Windows-1252'} text. Name its encoding, "
        "as in `encoding='cp1251'`, or save it as 'CSV UTF-8'."
    )


def detect_encoding(path: Path) -> str:
    if not (sample := _read_non_ascii_sample(path)):
        return "utf_8"
    import charset_normalizer

    # The first valid encoding wins. Plausibility scores would misread some short UTF-8 files.
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1e9)
    if not matches:
        raise make_encoding_error(path, None)
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


class TextStream(io.TextIOWrapper):
    """A text file with universal newlines that rejects a line too long to be a table row."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        line = super().readline(_MAX_LINE_LENGTH + 1)
        limits.check_limit(len(line), _MAX_LINE_LENGTH, "characters in a line", "Check the file.")
        return line


def open_text(path: Path, encoding: str) -> TextStream:
    is_utf8 = encoding.lower().replace("_", "").replace("-", "") == "utf8"
    return TextStream(open_binary(path), "utf-8-sig" if is_utf8 else encoding)
