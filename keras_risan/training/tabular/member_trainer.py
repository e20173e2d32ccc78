"""The interface through which the stacked ensemble trains a member, and the trainer registry."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from keras_risan.predictors.tabular.member import Arrays, Member
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.types import Array, Json

# Every applicable trainer is a candidate; out-of-fold scores select among them.
TRAINERS = (
    "keras_risan.training.tabular.network_trainer:NetworkTrainer",
    "keras_risan.training.tabular.tree_trainer:TreeTrainer",
    "keras_risan.training.tabular.linear_trainer:LinearTrainer",
    "keras_risan.training.tabular.text_linear:NgramTrainer",
    "keras_risan.training.tabular.text_sentence:SentenceTrainer",
)


@dataclass(frozen=True)
class FoldModel:
    """The result of training on one fold, as the checkpoint stores it.

    Attributes:
        arrays: The fitted parameters.
        history: For an iterative fit, the "loss" and "validation_loss" of each epoch.
    """

    arrays: Arrays
    history: Sequence[Json] = ()


class MemberTrainer(ABC):
    """Cross-fits one kind of member.

    The constructor runs once, and may compute label-free features of `data.split.development`.
    """

    name: str  # Unique among the trainers of one ensemble.
    merges_folds = True  # False if each deployed fold model adds to the time of inference.

    def __init__(self, data: TrainingData) -> None:
        self.data = data
        self.class_count = len(data.classes or ())

    @classmethod
    def create_all(cls, data: TrainingData) -> list[Self]:
        """Return the trainers of this kind for `data`: by default one, if it is applicable."""
        return [cls(data)] if cls.is_applicable(data) else []

    @classmethod
    @abstractmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        """Return whether this member suits the schema, size and recipe of `data`."""

    @abstractmethod
    def fit_fold(self, training: Array, validation: Array, seed: int) -> FoldModel:
        """Train on the row indices `training`; `validation` is for early stopping only.

        Folds run in parallel threads, each with one BLAS thread. The result must depend on the
        arguments alone, so that resuming reproduces it. A class may be absent from either set.
        """

    @abstractmethod
    def build_member(self, folds: Sequence[Arrays]) -> Member:
        """Return the member whose logits are the mean over these fold models."""

    def compute_outputs(self, folds: Sequence[Arrays], indices: Array) -> dict[str, Array]:
        """Return the outputs of `build_member(folds)` for the development rows `indices`.

        Override this to reuse cached features.
        """
        return self.build_member(folds).compute_in_blocks(self.data.x[indices])
