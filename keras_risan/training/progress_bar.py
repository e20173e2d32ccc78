"""The training progress bar."""

import logging
import math
import sys
import time
from typing import Any

import keras
from tqdm import tqdm

from keras_risan.training.recipe import Recipe

logger = logging.getLogger(__name__)


def format_duration(seconds: float) -> str:
    unit, size = (
        ("hours", 3600) if seconds > 5400 else ("minutes", 60) if seconds > 90 else ("seconds", 1)
    )
    return f"{max(2, math.ceil(seconds / size)):,} {unit}"


class ProgressBar(keras.callbacks.Callback):
    """Shows the remaining time, and logs one estimate of it once the step time is known."""

    def __init__(self, recipe: Recipe, first_epoch: int) -> None:
        super().__init__()
        self.recipe, self.epoch = recipe, first_epoch
        self.first_step: tuple[float, float] | None = None  # Its time and its progress.
        self.has_estimate = False
        self.bar = tqdm(
            total=recipe.epochs,
            initial=first_epoch,
            mininterval=0.2 if sys.stderr.isatty() else 15,
            bar_format="{desc} {percentage:3.0f}%|{bar:25}| {elapsed} elapsed, {remaining} left",
            delay=0.5,
            leave=False,
        )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch
        self.bar.set_description_str(f"Epoch {epoch + 1}/{self.recipe.epochs}", refresh=False)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        progress = self.epoch + (batch + 1) / self.params["steps"]
        self.bar.update(progress - self.bar.n)
        start_time, start_progress = self.first_step = self.first_step or (
            time.monotonic(),
            progress,
        )
        elapsed = time.monotonic() - start_time
        if elapsed > 3 and progress > start_progress and not self.has_estimate:
            self.has_estimate = True
            seconds = elapsed / (progress - start_progress) * (self.recipe.epochs - progress)
            is_slow = seconds > 3600 and self.recipe.name == "paper"
            self.bar.clear()
            logger.info(
                "Expect training to take %s %s.%s",
                "up to" if self.recipe.patience else "about",
                format_duration(seconds),
                " `recipe='fast'` takes minutes." * is_slow,
            )
