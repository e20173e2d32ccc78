"""The training state at the end of an epoch, and its file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_risan.runs.migrations.training_v1 import migrate_history
from keras_risan.utils.files import report_damaged_file, write_atomically
from keras_risan.utils.types import Array, Json

_PREFIXES = {"variables": "variable_", "best_weights": "best_", "mean_weights": "mean_"}


@dataclass(frozen=True)
class TrainingState:
    """Everything needed to continue training.

    Attributes:
        variables: The weights, the random state and the optimizer's state.
        best_weights: The weights of the epoch with the lowest validation loss.
        mean_weights: The running mean of the weights, once weight averaging has begun.
        history: The logs of each finished epoch.
    """

    variables: list[Array] = field(default_factory=list)
    best_weights: list[Array] = field(default_factory=list)
    mean_weights: list[Array] = field(default_factory=list)
    history: list[Json] = field(default_factory=list)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            f"{prefix}{index}": value
            for name, prefix in _PREFIXES.items()
            for index, value in enumerate(getattr(self, name))
        }
        with write_atomically(path) as partial:
            np.savez(partial, history=json.dumps(self.history), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with report_damaged_file(path), np.load(path, allow_pickle=False) as file:
            groups = {
                name: [file[key] for key in file.files if key.startswith(prefix)]
                for name, prefix in _PREFIXES.items()
            }
            return cls(**groups, history=migrate_history(json.loads(str(file["history"]))))
