"""The input and the output of a method's `fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_risan.data.splits import Split
from keras_risan.inputs.schema import InputSchema
from keras_risan.predictors.base import Predictor
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.scores import Scores
from keras_risan.training.recipe import Recipe
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array, Json


@dataclass(frozen=True)
class TrainingData:
    """Everything that a method may use.

    Attributes:
        x: The encoded inputs of all rows. Only `split.development` may be read.
        y: Class indices, or regression targets.
        classes: The labels; None for regression.
        schema: The meaning of `x`.
        split: The role of each row.
        recipe: The network and its schedule.
        point: The requested operating point.
        costs: Every rejection cost that was requested; may be empty.
        seed: The random seed.
        model_options: The user's overrides that are not `Recipe` fields.
        checkpoint: The file in which to keep the training state, and to resume from if it exists.
        backbone: The user's own Keras backbone, which replaces the recipe's.
        callbacks: Keras callbacks.
        device_count: The number of devices between which each batch is split.
    """

    x: Array
    y: Array
    classes: Sequence[Any] | None
    schema: InputSchema
    split: Split
    recipe: Recipe
    point: OperatingPoint
    costs: Sequence[Any] = ()
    seed: int = 0
    model_options: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: Path | None = None
    backbone: Any = None
    callbacks: Sequence[Any] = ()
    device_count: int = 1

    def split_members(self, member_count: int | None) -> tuple[list[Array], list[Array]]:
        """Return the training indices and the validation indices of each member.

        With `member_count`, each member validates on its own folds. With None, a single model
        validates on `split.validation`.
        """
        development = self.split.development
        validation = [self.split.validation]
        if member_count:
            folds = np.unique(self.split.folds[development], return_inverse=True)[1] % member_count
            validation = [development[folds == fold] for fold in np.unique(folds)]
        training = [np.setdiff1d(development, indices) for indices in validation]
        if not all(map(len, training)):
            raise RisanError(
                f"{len(development):,} rows have too few distinct groups for both a training and a "
                "validation set. Add rows."
            )
        return training, validation


@dataclass(frozen=True)
class MethodResult:
    """A fitted model and its out-of-sample scores.

    Attributes:
        model: The predictor to deploy. It takes encoded inputs.
        scores: Out-of-sample scores of the rows `indices`, before the guards.
        indices: The validation rows; all development rows for a cross-fitted ensemble.
        in_sample: For an ensemble, the same rows as scored by a member that trained on them, and by
            the deployed average. See `LabeledScores`.
        history: The logs of each epoch.
        used_early_stopping: Whether the rows `indices` also selected the epoch.
    """

    model: Predictor
    scores: Scores
    indices: Array
    in_sample: tuple[Scores, Scores] | None = None
    history: Sequence[Json] = ()
    used_early_stopping: bool = False
