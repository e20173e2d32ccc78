"""Generated tables, and training data for the stacked ensemble."""

import numpy as np
import pandas as pd

from keras_risan.training.plan import TrainingPlan, load_training_data
from keras_risan.training.settings import Settings


def make_mixed_table(row_count, seed=0, class_count=2):
    """Return a table whose label depends on a step, a rare category and a missing value."""
    rng = np.random.default_rng(seed)
    amount, store = rng.normal(size=row_count), rng.integers(0, 60, row_count)
    is_missing = rng.random(row_count) < 0.2
    signal = 2.0 * (np.abs(amount) < 0.6) + (store % 2) + is_missing + rng.normal(0, 0.4, row_count)
    return pd.DataFrame(
        {
            "amount": amount,
            "noise": np.where(is_missing, np.nan, rng.normal(size=row_count)),
            "store": [f"s{code}" for code in store],
            "region": rng.choice(["north", "south", "east"], row_count),
            "day": (np.datetime64("2020-01-01") + rng.integers(0, 900, row_count)).astype(str),
            "y": np.digitize(signal, np.linspace(0, 3, class_count + 1)[1:-1]),
        }
    )


def create_plan(source, **options):
    if not isinstance(source, pd.DataFrame):
        source = pd.DataFrame(source[0]).add_prefix("x").assign(y=source[1])
    settings = Settings.from_options({"task": "classification", "group": "none", **options})
    return TrainingPlan.create(load_training_data(source, settings), settings)


def build_training_data(source, checkpoint=None, **options):
    return create_plan(source, **options).build_training_data(checkpoint)


def compute_test_accuracy(compute_outputs, data):
    logits = compute_outputs(data.x[data.split.test])["logits"]
    return np.mean(logits.argmax(axis=1) == data.y[data.split.test])


def fit_single_fold(trainer):
    """Return the member that `trainer` fits on the first fold."""
    training, validation = trainer.data.split_members(5)
    return trainer.build_member([trainer.fit_fold(training[0], validation[0], 0).arrays])
