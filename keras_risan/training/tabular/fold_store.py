"""The fold models that are finished, and their checkpoint."""

import json
from pathlib import Path

import numpy as np

from keras_risan.predictors.tabular.ensemble import select_arrays
from keras_risan.training.tabular.member_trainer import FoldModel
from keras_risan.utils.files import report_damaged_file, write_atomically


class FoldStore:
    """Maps a member's name and a fold index to the fold model.

    Args:
        path: The checkpoint, which is read if it exists and rewritten after each fold; or None.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.models: dict[tuple[str, int], FoldModel] = {}
        if path is None or not path.exists():
            return
        with report_damaged_file(path), np.load(path, allow_pickle=False) as arrays:
            for index, (name, fold, history) in enumerate(json.loads(arrays["folds"].tobytes())):
                self.models[name, fold] = FoldModel(select_arrays(arrays, str(index)), history)

    def add_model(self, name: str, fold: int, model: FoldModel) -> None:
        self.models[name, fold] = model
        if self._path is None:
            return
        folds = [(*key, model.history) for key, model in self.models.items()]
        arrays = {"folds": np.frombuffer(json.dumps(folds).encode(), "uint8")}
        for index, stored in enumerate(self.models.values()):
            arrays |= {f"{index}/{key}": array for key, array in stored.arrays.items()}
        with write_atomically(self._path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
