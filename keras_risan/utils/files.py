"""Atomic writes, and checks that protect input files."""

import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_risan.utils.errors import RisanError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary file or directory name, which replaces `path` on success.

    A symbolic link is followed, and an existing file keeps its mode. A FIFO or a device cannot be
    replaced, so it is yielded itself.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        if target.is_file():  # Private content must not be readable while it is being written.
            partial.touch(0o600)
        yield partial
        if target.is_file():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    finally:
        remove_path(partial)


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def report_damaged_file(path: Path) -> Iterator[None]:
    """Convert an error in parsing `path` to a `RisanError` that names the file."""
    try:
        yield
    except RisanError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RisanError(
            f"{path} is damaged or truncated ({type(error).__name__}). Restore it from a copy."
        ) from error


def read_json(path: Path) -> Any:
    with report_damaged_file(path):
        return json.loads(path.read_text(encoding="utf-8"))


def require_safe_output(path: Path | None, inputs: Iterable[object]) -> None:
    """Raise if `path` is one of the files in `inputs`, or an existing file in an input directory.

    Entries of `inputs` that are not paths, such as DataFrames, are skipped.
    """
    if path is None or not path.is_file():
        return
    for source in inputs:
        if not (isinstance(source, str | os.PathLike) and os.path.exists(source)):
            continue
        if path.samefile(source) or path.resolve().is_relative_to(Path(source).resolve()):
            raise RisanError(
                f"`out` must not replace the input {source}. Received: {path}. Choose another path."
            )
