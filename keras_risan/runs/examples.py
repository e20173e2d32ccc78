"""`examples.npz`: the rows that the report and `explain` display."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from keras_risan.runs.directory import make_missing_file_error
from keras_risan.utils.files import report_damaged_file, write_atomically
from keras_risan.utils.types import Array


@dataclass(frozen=True)
class Examples:
    """A few encoded test rows, and for vector inputs a few training rows as a baseline."""

    x: Array
    y: Array
    ids: Array
    background: Array

    def save(self, path: Path) -> None:
        with write_atomically(path) as partial:
            np.savez_compressed(partial, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            raise make_missing_file_error(path)
        with report_damaged_file(path), path.open("rb") as stream, np.load(stream) as file:
            return cls(file["x"], file["y"], file["ids"], file["background"])
