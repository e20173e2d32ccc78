"""The training loop: Keras's `fit` with validation, checkpoints and recovery from divergence."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_risan.backend.train_loop import fit_steps
from keras_risan.models.base import AbstainingModel
from keras_risan.training import optimizers, validation
from keras_risan.training.batches import BatchSampler
from keras_risan.training.checkpoint import TrainingState
from keras_risan.training.cross_fitting import compute_member_outputs
from keras_risan.training.divergence import count_divergences, has_diverged
from keras_risan.training.progress_bar import ProgressBar
from keras_risan.training.recipe import Recipe
from keras_risan.utils.errors import RisanError, format_option
from keras_risan.utils.progress import is_progress_enabled
from keras_risan.utils.types import Array, Json

logger = logging.getLogger(__name__)

MAX_RECOVERIES = 3
_MIN_CHECKPOINT_INTERVAL = 1.0  # Seconds.
_CHECKPOINT_TIME_FRACTION = 0.02  # On a GPU, writing one can take as long as an epoch.


def _get_variables(model: AbstainingModel) -> list[keras.Variable]:
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]


@dataclass
class Trainer:
    """Fits a model by `recipe`.

    Attributes:
        x: All inputs; anything with a `shape` that can be indexed by an array of row indices.
        y: Class indices or regression targets.
        training_indices: The training rows of each member.
        validation_indices: The rows that select each member's best epoch; may be empty.
        checkpoint: The file in which to keep the state, and to resume from if it exists.
        callbacks: Keras callbacks. Their logs include `val_loss`.
    """

    x: Any
    y: Array
    training_indices: Sequence[Array]
    validation_indices: Sequence[Array]
    recipe: Recipe
    seed: int
    checkpoint: Path | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()
    state: TrainingState = field(default_factory=TrainingState)
    _next_save_time: float = 0.0

    @property
    def uses_validation(self) -> bool:
        is_needed = self.recipe.keep_best or self.recipe.schedule == "halve-on-plateau"
        return is_needed and bool(self.validation_indices)

    def fit(self, model: AbstainingModel, callbacks: Sequence[Any] = ()) -> None:
        """Train `model`, with its own optimizer if it is compiled and otherwise the recipe's."""
        if self.checkpoint and self.checkpoint.exists():
            self.state = TrainingState.load(self.checkpoint)
            logger.info(
                "Resuming after epoch %d of %d.", len(self.state.history), self.recipe.epochs
            )
        model.fit_targets(*(self.y[indices] for indices in self.training_indices))
        targets = self.y
        if getattr(model, "needs_row_indices", False):
            model.allocate_row_state(len(targets))
            targets = np.column_stack([targets, np.arange(len(targets))])
        model.build((None, *self.x.shape[1:]))
        sampler = BatchSampler(
            self.x, targets, self.training_indices, bool(model.members), self.recipe, self.seed
        )
        custom_optimizer = model.optimizer if model.compiled else None
        bars = [ProgressBar(self.recipe, len(self.state.history))] if is_progress_enabled() else []
        try:
            while True:
                self._restore_state(model, sampler.steps_per_epoch, custom_optimizer)
                first_epoch = len(self.state.history)
                if first_epoch < self.recipe.epochs and not self._should_stop_early(model):
                    self._run_epochs(model, sampler, [*self.callbacks, *callbacks, *bars])
                if not count_divergences(self.state.history[first_epoch:]):
                    break
        finally:
            for bar in bars:
                bar.bar.close()
            if self.checkpoint and self.state.history:
                self.state.save(self.checkpoint)
        self._select_final_weights(model)

    def _restore_state(self, model: AbstainingModel, steps_per_epoch: int, custom: Any) -> None:
        """Compile `model`, and load the last epoch, or the best one if the last diverged."""
        history = self.state.history
        scale = 0.5 ** count_divergences(history)
        if custom is None:
            optimizer = optimizers.build_optimizer(self.recipe, model, steps_per_epoch, scale)
        else:
            optimizer = optimizers.copy_optimizer(custom, scale)
        model.compile(optimizer)
        optimizer.build(model.trainable_variables)
        if count_divergences(history[-1:]):
            model.set_weights(self.state.best_weights)
            optimizer.iterations.assign(len(history) * steps_per_epoch)
        elif history:
            for variable, value in zip(_get_variables(model), self.state.variables, strict=True):
                variable.assign(value)

    def _run_epochs(
        self, model: AbstainingModel, sampler: BatchSampler, callbacks: list[Any]
    ) -> None:
        bookkeeping = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _: self._begin_epoch(model, epoch),
            on_epoch_end=lambda _, logs: self._end_epoch(model, logs),
        )
        fit_steps(
            model,
            sampler.get_batch,
            sampler.prepare_inputs,
            range(len(self.state.history), self.recipe.epochs),
            sampler.steps_per_epoch,
            [bookkeeping, *callbacks],
        )

    def _begin_epoch(self, model: AbstainingModel, epoch: int) -> None:
        model.set_progress(epoch, self.recipe.epochs)
        optimizers.update_plateau_rate(model.optimizer, self.recipe, self.state.history)

    def _compute_validation_outputs(self, model: AbstainingModel) -> tuple[dict[str, Array], Array]:
        outputs = compute_member_outputs(model, self.x, self.validation_indices)
        return outputs, self.y[np.concatenate(self.validation_indices)]

    def _collect_logs(self, model: AbstainingModel, logs: Json) -> Json:
        entry = {name: float(value) for name, value in logs.items()}
        entry["loss"] /= model.members or 1
        entry["learning_rate"] = float(model.optimizer.learning_rate)
        if self.uses_validation:
            outputs, y = self._compute_validation_outputs(model)
            entry["validation_loss"] = float(validation.compute_row_losses(outputs, y).mean())
            logs["val_loss"] = entry["validation_loss"]
            if self.recipe.schedule == "halve-on-plateau":
                entry["plateau_loss"] = validation.compute_plateau_loss(model, outputs, y)
        return entry

    def _count_epochs_since_best(self, model: AbstainingModel, history: list[Json]) -> int:
        key = "validation_loss" if self.uses_validation else "loss"
        losses = [
            math.inf if "diverged" in epoch else epoch[key]
            for epoch in history[model.get_warmup_epochs(self.recipe.epochs) :]
        ]
        return len(losses) - 1 - int(np.argmin(losses)) if losses else 0

    def _should_stop_early(self, model: AbstainingModel) -> bool:
        history, patience = self.state.history, self.recipe.keep_best and self.recipe.patience
        is_stale = patience and self._count_epochs_since_best(model, history) >= patience
        return bool(is_stale) or count_divergences(history) > MAX_RECOVERIES

    def _end_epoch(self, model: AbstainingModel, logs: Json) -> None:
        entry, state = self._collect_logs(model, logs), self.state
        y = self.y[self.training_indices[0]]
        chance_accuracy = None if model.regression else float(np.bincount(y).max() / len(y))
        if has_diverged(entry, state.history, chance_accuracy, len(y)):
            self._record_divergence(entry)
            model.stop_training = True
            return
        history, best, mean = [*state.history, entry], state.best_weights, state.mean_weights
        if self._count_epochs_since_best(model, history) == 0 or not best:
            best = model.get_weights()
        averaged_count = len(history) - round(
            self.recipe.epochs * (1 - self.recipe.weight_averaging)
        )
        if averaged_count > 0:
            weights = model.get_weights()
            mean = [
                m + (w - m) / averaged_count for m, w in zip(mean or weights, weights, strict=True)
            ]
        variables = [ops.convert_to_numpy(v) for v in _get_variables(model) if self.checkpoint]
        # One assignment, so that an interrupt finds the state of a whole epoch.
        self.state = TrainingState(variables, best, mean, history)
        if self.checkpoint and (start_time := time.monotonic()) > self._next_save_time:
            self.state.save(self.checkpoint)
            interval = (time.monotonic() - start_time) / _CHECKPOINT_TIME_FRACTION
            self._next_save_time = start_time + max(_MIN_CHECKPOINT_INTERVAL, interval)
        model.stop_training = self._should_stop_early(model)

    def _record_divergence(self, entry: Json) -> None:
        history = self.state.history
        if not self.state.best_weights:
            override = format_option("overrides", {"learning_rate": self.recipe.learning_rate / 10})
            raise RisanError(
                f"Training diverged in epoch {len(history) + 1}. Lower the learning rate: {override}."
            )
        finite = {name: value for name, value in entry.items() if math.isfinite(value)}
        history = [*history, history[-1] | finite | {"diverged": 1.0}]
        self.state = replace(self.state, history=history)
        logger.warning(
            "Warning: training diverged in epoch %d. The best weights are restored, and training %s.",
            len(history),
            "stops"
            if count_divergences(history) > MAX_RECOVERIES
            else "continues at half the rate",
        )

    def _select_final_weights(self, model: AbstainingModel) -> None:
        """Keep the last or the averaged weights, unless the best epoch validates better."""
        if self.state.mean_weights:
            model.set_weights(self.state.mean_weights)
        if not (self.recipe.keep_best and self.uses_validation and self.state.best_weights):
            return
        last_weights = model.get_weights()
        last_losses = validation.compute_row_losses(*self._compute_validation_outputs(model))
        model.set_weights(self.state.best_weights)
        gains = last_losses - validation.compute_row_losses(
            *self._compute_validation_outputs(model)
        )
        # With few validation rows, an early epoch often wins by chance and is then far worse.
        standard_error = gains.std() / math.sqrt(len(gains))
        if self.recipe.evidence and gains.mean() < self.recipe.evidence * standard_error:
            model.set_weights(last_weights)
