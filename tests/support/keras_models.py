"""Helpers for the tests of the Keras models."""

import keras
import numpy as np
import pytest
from support.synthetic import make_logistic_data

requires_tensorflow = pytest.mark.skipif(
    keras.config.backend() != "tensorflow", reason="requires the TensorFlow backend"
)
X, Y, POSTERIOR = make_logistic_data(3000)
NEW_X, NEW_Y, NEW_POSTERIOR = make_logistic_data(2000, seed=1)


def fit_model(model, x=X, y=Y, epochs=6, batch_size=128, **options):
    # On TensorFlow, several steps per call save the dispatch time that dominates tiny models.
    step_count = 24 if isinstance(x, np.ndarray) and keras.config.backend() == "tensorflow" else 1
    model.compile(keras.optimizers.Adam(0.02), steps_per_execution=step_count)
    model.fit(x, y, epochs=epochs, batch_size=batch_size, verbose=0, **options)
    return model


def to_tensor(values, dtype="float32"):
    return keras.ops.convert_to_tensor(np.asarray(values, dtype))


def compute_ranking_gain(model):
    """Return the error of the 70% most confident new rows, relative to that of all rows."""
    outputs = model.predict(NEW_X)
    errors = np.where(outputs["best_guess"] == 1, 1 - NEW_POSTERIOR, NEW_POSTERIOR)
    return errors[outputs["margin"] > np.quantile(outputs["margin"], 0.3)].mean() / errors.mean()


class ArrayBatches(keras.utils.PyDataset):
    def __init__(self, x, y, batch_size=64):
        super().__init__()
        self.x, self.y, self.batch_size = x, y, batch_size

    def __len__(self):
        return -(-len(self.y) // self.batch_size)

    def __getitem__(self, index):
        rows = slice(index * self.batch_size, (index + 1) * self.batch_size)
        return keras.tree.map_structure(lambda array: array[rows], self.x), self.y[rows]
