"""The base class of the trainers that read one text column."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from keras_risan.inputs.table.text import TextColumn
from keras_risan.predictors.tabular.blocks import map_in_threads
from keras_risan.training.tabular.member_trainer import MemberTrainer
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.types import Array

_TUNING_FOLD_COUNT = 5
_MAX_TUNING_ROWS = 5_000


def _find_text_columns(data: TrainingData) -> list[int]:
    features = data.schema.features
    return [index for index, column in enumerate(features) if isinstance(column, TextColumn)]


def compute_calibrated_loss(logits: Array, y: Array) -> float:
    """Return the cross-entropy at the best temperature."""

    def compute_loss(log_scale: float) -> float:
        return float(-log_softmax(logits * np.exp(log_scale), axis=1)[np.arange(len(y)), y].mean())

    return float(minimize_scalar(compute_loss, bounds=(-5, 7), options={"xatol": 0.01}).fun)


class TextTrainer(MemberTrainer):
    """Trains on one text column, so that the ensemble weighs or drops each column separately.

    Args:
        data: The training data.
        column_index: The column's index in `data.schema.features`.
    """

    def __init__(self, data: TrainingData, column_index: int) -> None:
        super().__init__(data)
        self.column_name = data.schema.features[column_index].name
        self.slots = data.schema.feature_slices[column_index]
        self.config = {"start": self.slots.start, "stop": self.slots.stop}

    @classmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        return bool(_find_text_columns(data))

    @classmethod
    def create_all(cls, data: TrainingData) -> list[Self]:
        indices = _find_text_columns(data) if cls.is_applicable(data) else []
        return [cls(data, index) for index in indices]

    def select_regularization(
        self, candidates: Sequence[float], fit_and_score: Callable[[float, Array, Array], Array]
    ) -> float:
        """Return the candidate with the lowest loss on one validation fold.

        Args:
            candidates: From the weakest regularization to the strongest. They are tried in
                pairs, until the loss stops falling.
            fit_and_score: Returns the validation logits, given a candidate and the training and
                validation indices.
        """
        training, validation = (rows[0] for rows in self.data.split_members(_TUNING_FOLD_COUNT))
        validation = validation[:: 1 + len(validation) // _MAX_TUNING_ROWS]

        def compute_loss(candidate: float) -> float:
            logits = fit_and_score(candidate, training, validation)
            return compute_calibrated_loss(logits, self.data.y[validation])

        losses: list[float] = []
        for start in range(0, len(candidates), 2):
            losses += map_in_threads(compute_loss, candidates[start : start + 2])
            if np.argmin(losses) < len(losses) - 1:
                break
        return candidates[int(np.argmin(losses))]
