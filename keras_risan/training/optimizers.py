"""The recipes' optimizers and learning-rate schedules."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_risan.backend.optimizers import L2SGD, FusedAdam
from keras_risan.models.base import AbstainingModel
from keras_risan.training.divergence import count_divergences
from keras_risan.training.recipe import Recipe
from keras_risan.utils.errors import make_unknown_choice_error
from keras_risan.utils.types import Json, Tensor

# `ReduceLROnPlateau` as RISAN's code configures it.
_PLATEAU_MIN_DELTA, _PLATEAU_MIN_RATE = 1e-4, 1e-5


def _orthogonalize(matrix: Tensor, dtype: str) -> Tensor:
    """Move every singular value toward 1, by three Newton-Schulz steps."""
    matrix = ops.cast(matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12), dtype)
    for _ in range(3):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        polynomial = 2.0315 * ops.matmul(gram, gram) - 4.775 * gram
        matrix = 3.4445 * matrix + ops.matmul(matrix, polynomial)
    return ops.cast(matrix, "float32")


class Muon(FusedAdam):
    """Orthogonalized momentum on convolution kernels of a fixed norm, and Adam on the rest.

    This is airbench's form. `keras.optimizers.Muon` does not fix the norm.
    """

    _MOMENTUM, _ADAM_RATE_MULTIPLIER = 0.6, 0.25

    def __init__(self, learning_rate: Any, compute_dtype: str) -> None:
        super().__init__(learning_rate, beta_1=0.85, beta_2=0.95)
        self.compute_dtype = compute_dtype

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if len(variable.shape) != 4:
            super().update_step(gradient, variable, learning_rate * self._ADAM_RATE_MULTIPLIER)
            return
        momentum = self.get_momentum(variable)
        updated = self._MOMENTUM * momentum + gradient
        self.assign(momentum, updated)
        filters = variable.shape[-1]
        step = ops.reshape(gradient + self._MOMENTUM * updated, (-1, filters))
        step = ops.reshape(_orthogonalize(step, self.compute_dtype), variable.shape)
        normalized = variable * ops.sqrt(filters / ops.sum(ops.square(variable)))
        self.assign(variable, normalized - learning_rate * step)


def compute_plateau_rate(recipe: Recipe, losses: Sequence[float]) -> float:
    """Return the rate of the next epoch, given the monitored loss of each finished one."""
    rate, best, stale_count, epoch_count = recipe.learning_rate, np.inf, 0, 0
    for loss in losses:
        best, stale_count = (
            (loss, 0) if loss < best - _PLATEAU_MIN_DELTA else (best, stale_count + 1)
        )
        epoch_count += 1
        if stale_count >= recipe.period or epoch_count == recipe.max_period:
            rate, stale_count, epoch_count = max(rate / 2, min(rate, _PLATEAU_MIN_RATE)), 0, 0
    return rate


def update_plateau_rate(optimizer: Any, recipe: Recipe, history: Sequence[Json]) -> None:
    if recipe.schedule == "halve-on-plateau":
        losses: list[Any] = [
            epoch.get("plateau_loss", epoch["validation_loss"]) for epoch in history
        ]
        rate = compute_plateau_rate(recipe, losses)
        optimizer.learning_rate = rate * 0.5 ** count_divergences(history)


def _build_schedule(recipe: Recipe, steps_per_epoch: int, rate: float) -> Any:
    schedules = keras.optimizers.schedules
    period = max(1, recipe.period) * steps_per_epoch
    choices = {
        "constant": rate,
        "halve-on-plateau": rate,
        "linear": schedules.PolynomialDecay(rate, recipe.epochs * steps_per_epoch, 0.0),
        "halve-every": schedules.ExponentialDecay(rate, period, 0.5, staircase=True),
    }
    if recipe.schedule not in choices:
        raise make_unknown_choice_error("schedule", recipe.schedule, choices)
    return choices[recipe.schedule]


def _build_sgd(recipe: Recipe, model: AbstainingModel, rate: Any) -> L2SGD:
    optimizer = L2SGD(rate, recipe.weight_decay, recipe.dense_decay, recipe.learning_rate_decay)
    optimizer.exclude_from_weight_decay(var_list=model.get_output_variables())
    return optimizer


def build_optimizer(
    recipe: Recipe, model: AbstainingModel, steps_per_epoch: int, scale: float = 1.0
) -> Any:
    """Return the recipe's optimizer, with its learning rate multiplied by `scale`."""
    rate = _build_schedule(recipe, steps_per_epoch, recipe.learning_rate * scale)
    builders: dict[str, Callable[[], Any]] = {
        "sgd": lambda: _build_sgd(recipe, model, rate),
        "muon": lambda: Muon(rate, model.backbone.compute_dtype),
        # Keras 2, which the authors used, starts the accumulator at 0, and Keras 3 at 0.1.
        "adagrad": lambda: keras.optimizers.Adagrad(rate, initial_accumulator_value=0.0),
        "adam": lambda: FusedAdam(rate),
        "adamw": lambda: FusedAdam(rate, weight_decay=recipe.weight_decay),
    }
    if recipe.optimizer not in builders:
        raise make_unknown_choice_error("optimizer", recipe.optimizer, builders)
    return builders[recipe.optimizer]()


def copy_optimizer(optimizer: Any, scale: float) -> Any:
    """Return an unbuilt copy of a user's optimizer, with a constant rate multiplied by `scale`."""
    config = optimizer.get_config()
    if isinstance(config["learning_rate"], float):
        config["learning_rate"] *= scale
    return type(optimizer).from_config(config)
