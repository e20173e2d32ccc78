import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys

class BlockTensorFlow:
    def find_spec(self, name, *_):
        if name == "tensorflow":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, BlockTensorFlow())
import numpy as np, keras_risan as kr
from keras_risan.backend import train_loop

train_loop._select_steps_per_call = lambda batch, step_count: step_count  # As on a GPU.
y = np.arange(99) % 2
x = np.random.default_rng(0).random((99, 8, 8)) + y[:, None, None]
print(kr.train((x, y), epochs=8, overrides={"widths": [4]}).metrics["test"]["accuracy"])
"""


def test_images_train_on_jax_without_tensorflow():
    pytest.importorskip("jax")
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    assert float(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment)) > 0.8
