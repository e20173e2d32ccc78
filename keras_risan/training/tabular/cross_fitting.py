"""Train the members fold by fold, and score the development rows."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from keras_risan.predictors.tabular.blocks import map_in_threads
from keras_risan.predictors.tabular.ensemble import Outputs
from keras_risan.predictors.tabular.member import Arrays
from keras_risan.training.tabular.fold_store import FoldStore
from keras_risan.training.tabular.member_trainer import FoldModel, MemberTrainer
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.batching import concatenate_outputs
from keras_risan.utils.types import Array, Json

logger = logging.getLogger(__name__)

_DEFAULT_FOLDS = 5
_MAX_CROSS_FITTED_ROWS = 100_000
_MAX_VALIDATION_LOGITS = 2**24


def _split_folds(data: TrainingData) -> tuple[list[Array], list[Array]]:
    """Return the training and validation indices of each fold."""
    max_rows = min(_MAX_CROSS_FITTED_ROWS, _MAX_VALIDATION_LOGITS // len(data.classes or (0,)))
    if len(data.split.development) <= max_rows:
        return data.split_members(data.recipe.members or _DEFAULT_FOLDS)
    # With this many rows, one tenth suffices for validation and averaging gains little.
    training, validation = data.split_members(10)
    sample = np.random.default_rng(data.seed).permutation(validation[0])[:max_rows]
    return training[:1], [np.sort(sample)]


class CrossFitter:
    """Trains each member's folds once, resuming from `data.checkpoint`."""

    def __init__(self, data: TrainingData, trainers: Mapping[str, MemberTrainer]) -> None:
        self.trainers, self._seed = trainers, data.seed
        self._training, self.validation = _split_folds(data)
        self.fold_count = len(self.validation)
        self._store = FoldStore(data.checkpoint)

    def _fit_fold(self, job: tuple[str, int]) -> FoldModel:
        name, fold = job
        seed = int(np.random.default_rng([self._seed, fold]).integers(2**31))
        with np.errstate(over="ignore"):  # The features of extreme values are clipped afterward.
            return self.trainers[name].fit_fold(self._training[fold], self.validation[fold], seed)

    def fit_folds(self, names: Sequence[str], fold_count: int) -> None:
        """Train the first `fold_count` folds of the members `names`, except those already stored."""
        jobs = [(name, fold) for name in names for fold in range(fold_count)]
        jobs = [job for job in jobs if job not in self._store.models]
        # A single fold is large: one member at a time bounds the memory, and uses every core.
        models = (map_in_threads if self.fold_count > 1 else map)(self._fit_fold, jobs)
        for model, (name, fold) in zip(models, jobs, strict=True):
            self._store.add_model(name, fold, model)
            if fold == fold_count - 1:
                logger.info(f"Trained {name}: {fold_count} of {self.fold_count} folds.")

    def get_fold_arrays(self, name: str) -> list[Arrays]:
        return [self._store.models[name, fold].arrays for fold in range(self.fold_count)]

    def _compute_outputs(self, name: str, fold: int, indices: Array) -> Outputs:
        return self.trainers[name].compute_outputs([self._store.models[name, fold].arrays], indices)

    def compute_out_of_fold_outputs(self, name: str, fold_count: int) -> Outputs:
        """Return the outputs for the validation rows of the first `fold_count` folds."""
        parts = enumerate(self.validation[:fold_count])
        return concatenate_outputs(
            [self._compute_outputs(name, fold, rows) for fold, rows in parts]
        )

    def compute_history(self) -> list[Json]:
        """Return the logs of each epoch, averaged over the folds, of the first member with any.

        That member may have been dropped, and trained on the first fold only.
        """
        for name in self.trainers:
            models = (self._store.models.get((name, fold)) for fold in range(self.fold_count))
            if folds := [model.history for model in models if model and model.history]:
                # A fold that stopped early keeps its last values.
                epochs = [
                    [fold[min(epoch, len(fold) - 1)] for fold in folds]
                    for epoch in range(max(map(len, folds)))
                ]
                return [
                    {key: float(np.mean([log[key] for log in logs])) for key in logs[0]}
                    for logs in epochs
                ]
        return []
