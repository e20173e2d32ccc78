import subprocess
import sys

SCRIPT = """
import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
import keras
import numpy as np

from keras_risan.backend.hardware import use_devices
from keras_risan.models.selectivenet import SelectiveNet

if keras.config.backend() == "tensorflow":
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

x = np.random.default_rng(0).normal(size=(64, 2))
weights = []
for count in (1, 2):
    keras.utils.set_random_seed(0)
    with use_devices(count):
        model = SelectiveNet(keras.layers.Dense(8, "relu"), coverage=0.55, rejection_hidden=())
        model.build((None, 2))
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(x, x[:, 0] > 0, batch_size=16, shuffle=False, verbose=0)
    weights.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
print(np.abs(weights[0] - weights[1]).max())
"""


def test_coverage_constraint_is_computed_on_the_global_batch():
    assert float(subprocess.check_output([sys.executable, "-c", SCRIPT])) < 1e-5
