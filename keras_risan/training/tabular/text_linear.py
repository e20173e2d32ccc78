"""Cross-fit the n-gram member of a text column."""

import logging
from collections.abc import Sequence

import numpy as np

from keras_risan.predictors.tabular.member import Arrays, Member
from keras_risan.predictors.tabular.text_linear import NgramMember, build_outputs
from keras_risan.predictors.tabular.text_vocabulary import Vocabulary, count_characters
from keras_risan.training.tabular.member_trainer import FoldModel
from keras_risan.training.tabular.text_sgd import fit_sparse_classifier
from keras_risan.training.tabular.text_trainer import TextTrainer
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.types import Array

logger = logging.getLogger(__name__)

MAX_TRAINING_CHARACTERS = 20_000_000  # The features take up to 40 bytes per character.
_MAX_VOCABULARY_CHARACTERS = 3_000_000
_MAX_VOCABULARY_SIZE = 2**18
_MAX_WEIGHT_COUNT = 2**23
_RATE_SCALES = (1, 1 / 4, 1 / 16, 1 / 64)
_SCORING_ROWS = 2_048


class NgramTrainer(TextTrainer):
    """Fits the vocabulary once, without labels, and the weights on each fold."""

    def __init__(self, data: TrainingData, column_index: int) -> None:
        super().__init__(data, column_index)
        self.name = f"n-grams of {self.column_name!r}"
        slots = data.x[:, self.slots]
        order = np.random.default_rng(data.seed).permutation(data.split.development)
        total_lengths = count_characters(slots)[order].cumsum()
        max_size = min(_MAX_VOCABULARY_SIZE, _MAX_WEIGHT_COUNT // self.class_count)
        vocabulary_rows = order[total_lengths <= _MAX_VOCABULARY_CHARACTERS]
        self.vocabulary = Vocabulary.fit(slots[vocabulary_rows], max_size)
        self.rows = np.sort(order[total_lengths <= MAX_TRAINING_CHARACTERS])
        if len(self.rows) < len(order):
            logger.info(
                f"The {self.name} are fitted to a random sample of {len(self.rows):,} rows, which "
                f"holds the limit of {MAX_TRAINING_CHARACTERS:,} characters."
            )
        self.matrix = self.vocabulary.compute_sparse_matrix(slots[self.rows])[0]
        self.rate_scale = self.select_regularization(_RATE_SCALES, self._fit_and_score)

    def _fit_weights(self, rate_scale: float, training: Array, seed: int) -> Array:
        positions = np.flatnonzero(np.isin(self.rows, training))
        y = self.data.y[self.rows]
        return fit_sparse_classifier(self.matrix, y, positions, self.class_count, rate_scale, seed)

    def _fit_and_score(self, rate_scale: float, training: Array, validation: Array) -> Array:
        weights = self._fit_weights(rate_scale, training, self.data.seed)
        return self.compute_outputs([{"weights": weights}], validation)["logits"]

    def fit_fold(self, training: Array, validation: Array, seed: int) -> FoldModel:
        weights = self._fit_weights(self.rate_scale, training, seed)
        return FoldModel({"weights": weights.astype("float16")})

    def build_member(self, folds: Sequence[Arrays]) -> Member:
        weights = sum(fold["weights"].astype("float32") for fold in folds) / np.float32(len(folds))
        arrays = vars(self.vocabulary) | {"weights": weights.astype("float16")}
        return NgramMember(self.config, arrays)

    def compute_outputs(self, folds: Sequence[Arrays], indices: Array) -> dict[str, Array]:
        weights = self.build_member(folds).arrays["weights"].astype("float32")
        parts = []
        for rows in np.array_split(indices, 1 + len(indices) // _SCORING_ROWS):
            slots = self.data.x[rows, self.slots]
            matrix, known_share = self.vocabulary.compute_sparse_matrix(slots, leave_one_out=True)
            parts.append(build_outputs(matrix @ weights, known_share))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
