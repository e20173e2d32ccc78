"""The run directory: its files, its creation and its lock."""

import contextlib
import itertools
import re
import shlex
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import filelock

from keras_risan.runs.transaction import (
    JOURNAL_DIRECTORY,
    SERVING_DIRECTORY,
    read_committed_file,
    recover_directory,
)
from keras_risan.utils.errors import RisanError
from keras_risan.utils.files import PARTIAL_PREFIX, remove_path
from keras_risan.utils.types import PathLike

DEFAULT_PARENT_DIRECTORY = Path("runs")
CONFIG_FILE = "config.json"
METRICS_FILE = "metrics.json"
MODEL_FILE = "model.keras"
PIPELINE_FILE = "pipeline.json"  # Replaces MODEL_FILE when the predictor is not a Keras model.
SCORES_FILE = "scores.npz"
EXAMPLES_FILE = "examples.npz"
REPORT_FILE = "report.html"
_LOCK_FILE = ".lock"
_RESERVED_NAMES = {
    *(CONFIG_FILE, METRICS_FILE, MODEL_FILE, PIPELINE_FILE, SCORES_FILE, EXAMPLES_FILE),
    *(REPORT_FILE, _LOCK_FILE, SERVING_DIRECTORY, JOURNAL_DIRECTORY),
    *("checkpoint.npz", "split.npz", "backbone.keras"),
}


def is_finished(directory: Path) -> bool:
    """Return whether the results have been committed."""
    try:
        read_committed_file(directory, METRICS_FILE)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def make_missing_file_error(path: Path) -> RisanError:
    return RisanError(f"{path} is missing. Restore it from a copy.")


def format_resume_command(directory: Path) -> str:
    return f"risan train --resume {shlex.quote(str(directory))}"


def require_new_directory(out: PathLike | None) -> None:
    """Raise unless `out` is None, absent or an empty directory."""
    if out is None:
        return
    path = Path(out)
    entries = [e for e in path.glob("*") if not e.name.startswith((_LOCK_FILE, PARTIAL_PREFIX))]
    if entries or (path.exists() and not path.is_dir()):
        is_resumable = (path / CONFIG_FILE).exists() and not is_finished(path)
        remedy = f"Continue with `{format_resume_command(path)}`, or choose" if is_resumable else ""
        raise RisanError(
            f"{path} exists, and is never replaced. {remedy or 'Choose'} another `out`."
        )


def require_outside_runs(path: Path) -> None:
    """Raise if `path` names one of the stored files of any run, whether or not it exists yet."""
    for candidate in {path.absolute(), path.resolve()}:
        for entry in (candidate, *candidate.parents):
            siblings = [entry.parent / name for name in (SCORES_FILE, "split.npz", _LOCK_FILE)]
            is_in_run = (entry.parent / CONFIG_FILE).exists() and any(map(Path.exists, siblings))
            if entry.name.lower() in _RESERVED_NAMES and is_in_run:
                raise RisanError(
                    f"`out` must not replace a file of the run {entry.parent}. Received: {path}. "
                    "Choose another path."
                )


@contextlib.contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Exclude other writers, and roll back what a killed one left. The lock dies with the process."""
    try:
        lock = filelock.FileLock(directory / _LOCK_FILE).acquire(timeout=0)
    except filelock.Timeout as error:
        raise RisanError(
            f"Another command is writing to {directory}. Wait until it exits."
        ) from error
    with lock:
        recover_directory(directory)
        yield


def recover_if_interrupted(directory: Path) -> None:
    """Roll back a killed writer's changes, unless a writer is active or the run is read-only."""
    if (directory / JOURNAL_DIRECTORY).exists():
        with contextlib.suppress(RisanError, OSError), lock_run_directory(directory):
            pass


def _create_default_directory(name: str) -> Path:
    stem = re.sub(r"[^\w-]+", "-", f"{name[:40]}-{datetime.now():%Y%m%d-%H%M%S}").strip("-")
    DEFAULT_PARENT_DIRECTORY.mkdir(exist_ok=True)
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    while True:
        directory = DEFAULT_PARENT_DIRECTORY / (stem + next(suffixes))
        with contextlib.suppress(FileExistsError):
            directory.mkdir()
            return directory


@contextlib.contextmanager
def create_run_directory(out: PathLike | None, name: str) -> Iterator[Path]:
    """Yield a locked, empty directory: `out`, or a new one under `runs/`.

    A directory created here is removed again if the block writes no config.json.
    """
    is_created = out is None or not Path(out).exists()
    directory = _create_default_directory(name) if out is None else Path(out)
    require_new_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with lock_run_directory(directory):
        require_new_directory(directory)  # Another command may have finished before the lock.
        try:
            yield directory
        finally:
            if is_created and not (directory / CONFIG_FILE).exists():
                with contextlib.suppress(OSError):
                    remove_path(directory)


def list_version_numbers(base: Path) -> list[int]:
    """Return the numbers of the SavedModel versions under `base`, in ascending order."""
    return sorted(int(path.name) for path in base.glob("*") if path.name.isdecimal())
