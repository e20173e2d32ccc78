"""Logging a training to TensorBoard."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import keras

from keras_risan.training.fitting import FitResult, fit_plan
from keras_risan.training.plan import TrainingPlan
from keras_risan.utils.errors import RisanError


def fit_with_tensorboard(plan: TrainingPlan, checkpoint: Path) -> FitResult:
    """Run `fit_plan`, and log each epoch to `tensorboard/` beside `checkpoint`."""
    if not all(map(importlib.util.find_spec, ("tensorboard", "tensorflow"))):
        raise RisanError("`tensorboard` needs TensorFlow and TensorBoard: pip install tensorboard.")
    callback = keras.callbacks.TensorBoard(checkpoint.with_name("tensorboard"), write_graph=False)
    settings = replace(plan.settings, callbacks=[*plan.settings.callbacks, callback])
    result = fit_plan(replace(plan, settings=settings), checkpoint)
    if plan.recipe.stacking:  # The ensemble is not trained by Keras, so its history is replayed.
        model = keras.Sequential()
        model.compile(optimizer=None)  # The callback reads the attribute `optimizer`.
        callback.set_model(model)
        for epoch, logs in enumerate(result.history):
            callback.on_epoch_end(epoch, logs)
        callback.on_train_end()
    return result
