"""Multi-file updates of a run directory, with a rollback journal.

A writer stages every file, links the current files into the journal, and renames the staged ones
over them. The commit point is the rename of the new serving version, or without one the removal of
the journal. Until then readers use the journal's copies, and recovery restores them.
"""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from keras_risan.utils.files import PARTIAL_PREFIX, remove_path

JOURNAL_DIRECTORY = ".journal"
SERVING_DIRECTORY = "serving"
_MANIFEST_FILE = "manifest"


@dataclass(frozen=True)
class Transaction:
    """The locations at which a writer stages new files and an optional serving version."""

    staging_directory: Path

    @property
    def export_path(self) -> Path:
        return self.staging_directory / SERVING_DIRECTORY


def _make_partial_path(directory: Path) -> Path:
    return directory / f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}"


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # FAT and many network file systems have no hard links.
        shutil.copy2(source, destination)


def _flush_to_disk(directory: Path) -> None:
    for path in directory.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def _read_uncommitted_names(directory: Path) -> list[str]:
    """Return the files of a transaction that has started and not reached its commit point."""
    try:
        manifest = json.loads((directory / JOURNAL_DIRECTORY / _MANIFEST_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return []
    version = manifest["version"]
    if version is not None and (directory / SERVING_DIRECTORY / str(int(version))).exists():
        return []
    return [name for name in manifest["names"] if name == Path(name).name != ".."]


def read_committed_file(directory: Path, name: str) -> bytes:
    """Return the last committed content of a file, even while it is being replaced."""
    while name in _read_uncommitted_names(directory):
        try:
            return (directory / JOURNAL_DIRECTORY / name).read_bytes()
        except FileNotFoundError:
            if name in _read_uncommitted_names(directory):  # The transaction creates this file.
                raise
    return (directory / name).read_bytes()


def recover_directory(directory: Path) -> None:
    """Roll back an uncommitted transaction and delete staged files. The caller holds the lock."""
    journal = directory / JOURNAL_DIRECTORY
    for name in _read_uncommitted_names(directory):
        if (journal / name).exists():
            # The journal keeps its copy, so that recovery can itself be interrupted.
            _link_or_copy(journal / name, partial := _make_partial_path(directory))
            os.replace(partial, directory / name)
        else:
            (directory / name).unlink(missing_ok=True)
    if journal.exists():
        os.replace(journal, _make_partial_path(directory))
    for parent in (directory, directory / SERVING_DIRECTORY):
        for leftover in parent.glob(f"{PARTIAL_PREFIX}*"):
            remove_path(leftover)


def _commit(directory: Path, transaction: Transaction, version: int) -> None:
    staged = [path for path in transaction.staging_directory.iterdir() if path.is_file()]
    # metrics.json marks a run as finished, so it goes last.
    staged.sort(key=lambda path: (path.name == "metrics.json", path.name))
    has_export = transaction.export_path.exists()
    _flush_to_disk(transaction.staging_directory)
    (journal := _make_partial_path(directory)).mkdir()
    for path in staged:
        if (directory / path.name).exists():
            shutil.copymode(directory / path.name, path)
            _link_or_copy(directory / path.name, journal / path.name)
    manifest = {"names": [path.name for path in staged], "version": version if has_export else None}
    with (journal / _MANIFEST_FILE).open("w", encoding="utf-8") as file:
        json.dump(manifest, file)
        file.flush()
        os.fsync(file.fileno())
    if has_export:  # serving/ may be a link to another file system, which rename cannot cross.
        (directory / SERVING_DIRECTORY).mkdir(exist_ok=True)
        export = _make_partial_path(directory / SERVING_DIRECTORY)
        shutil.move(transaction.export_path, export)
    os.replace(journal, directory / JOURNAL_DIRECTORY)
    for path in staged:
        os.replace(path, directory / path.name)
    if has_export:
        os.replace(export, directory / SERVING_DIRECTORY / str(version))
    else:
        os.replace(directory / JOURNAL_DIRECTORY, _make_partial_path(directory))


@contextlib.contextmanager
def open_transaction(directory: Path, version: int) -> Iterator[Transaction]:
    """Commit the files staged in the block, and any staged export as `serving/<version>`.

    The caller holds the directory's lock. On an exception, the directory is left as it was.
    """
    transaction = Transaction(_make_partial_path(directory))
    try:
        transaction.staging_directory.mkdir(0o700)
        yield transaction
        _commit(directory, transaction, version)
    finally:
        with contextlib.suppress(OSError):  # The next command that opens the run retries.
            recover_directory(directory)
