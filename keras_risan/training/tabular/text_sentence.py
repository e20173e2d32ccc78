"""Cross-fit the sentence-encoder member of a text column."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from keras_risan.models.tabular.text_encoder import SentenceEncoder
from keras_risan.models.tabular.text_member import (
    SentenceMember,
    compute_fourier_features,
    compute_head_outputs,
)
from keras_risan.predictors.tabular.member import Arrays, Member
from keras_risan.training.tabular.member_trainer import FoldModel
from keras_risan.training.tabular.text_trainer import TextTrainer
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.types import Array

logger = logging.getLogger(__name__)

_MIN_FREQUENCIES, _MAX_FREQUENCIES = 256, 2_048
_PENALTIES = (0.1, 1.0, 10.0, 100.0)
_LOGIT_SCALE = 10.0  # The regression target of the true class: about a calibrated logit.
_CHUNK_ROWS = 2_048


def _split_rows(indices: Array) -> list[Array]:
    return np.array_split(indices, 1 + len(indices) // _CHUNK_ROWS)


class SentenceTrainer(TextTrainer):
    """Embeds the development rows once, and fits the ridge head on each fold."""

    def __init__(self, data: TrainingData, column_index: int) -> None:
        super().__init__(data, column_index)
        self.name = f"sentence embeddings of {self.column_name!r}"
        self.encoder = SentenceEncoder.from_preset(str(data.recipe.text_backbone))
        development = data.split.development
        self.embeddings = np.zeros((len(data.x), self.encoder.embedding_size), "float32")
        row_count = 0
        for rows in _split_rows(development):
            self.embeddings[rows] = self.encoder.embed_slots(data.x[rows, self.slots])
            row_count += len(rows)
            logger.info(
                f"Embedded {self.column_name!r}: {row_count:,} of {len(development):,} rows."
            )
        count = np.clip(len(development), _MIN_FREQUENCIES, _MAX_FREQUENCIES)
        shape = (self.encoder.embedding_size, count)
        self.arrays: dict[str, Array] = {
            "mean": self.embeddings[development].mean(axis=0),
            "frequencies": np.random.default_rng(data.seed).standard_normal(shape, np.float32),
        }
        self.penalty = self.select_regularization(_PENALTIES, self._fit_and_score)

    @classmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        return bool(data.recipe.text_backbone) and super().is_applicable(data)

    def _fit_weights(self, penalty: float, training: Array) -> Array:
        gram = penalty * np.eye(2 * self.arrays["frequencies"].shape[1], dtype="float32")
        moments = np.zeros((len(gram), self.class_count), "float32")
        targets = _LOGIT_SCALE * np.eye(self.class_count, dtype="float32")
        for rows in _split_rows(training):
            features = compute_fourier_features(self.embeddings[rows], self.arrays)
            gram += features.T @ features
            moments += features.T @ targets[self.data.y[rows]]
        return np.asarray(linalg.cho_solve(linalg.cho_factor(gram.T, overwrite_a=True), moments))

    def _fit_and_score(self, penalty: float, training: Array, validation: Array) -> Array:
        weights = self._fit_weights(penalty, training)
        return self.compute_outputs([{"weights": weights}], validation)["logits"]

    def fit_fold(self, training: Array, validation: Array, seed: int) -> FoldModel:
        return FoldModel({"weights": self._fit_weights(self.penalty, training)})

    def _average_folds(self, folds: Sequence[Arrays]) -> dict[str, Array]:
        return self.arrays | {"weights": np.mean([fold["weights"] for fold in folds], axis=0)}

    def build_member(self, folds: Sequence[Arrays]) -> Member:
        arrays = self._average_folds(folds) | {"encoder": self.encoder.to_archive()}
        return SentenceMember(self.config, arrays, self.encoder)

    def compute_outputs(self, folds: Sequence[Arrays], indices: Array) -> dict[str, Array]:
        arrays = self._average_folds(folds)
        parts = [
            compute_head_outputs(self.embeddings[rows], arrays) for rows in _split_rows(indices)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
