"""The `Task` given to a function or model class that builds and fits a Keras model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.training.trainer import Trainer
from keras_risan.utils.types import Array


@dataclass(frozen=True)
class Task:
    """The argument of a method function.

    Attributes:
        trainer: Holds the rows, the recipe and the seed. `trainer.fit(model)` trains a model.
        backbone: Builds a new backbone of the recipe's kind.
        classes: The labels; None for regression.
        folds: Each row's fold, for a method that selects its own hyperparameters.
        point: The requested operating point.
        costs: Every rejection cost that was requested.
        options: The user's arguments for the model.
    """

    trainer: Trainer
    backbone: Callable[[], keras.Layer]
    classes: Sequence[Any] | None
    folds: Array
    point: OperatingPoint
    costs: Sequence[Any]
    options: Mapping[str, Any]
