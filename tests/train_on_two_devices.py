"""Print how far SelectiveNet's weights on two virtual devices end from those on one."""

import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import keras
import numpy as np
from made_up import logistic

from keras_risan.data.arrays import from_arrays
from keras_risan.training import fitting
from keras_risan.training.settings import Settings

if keras.config.backend() == "tensorflow":
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

# Dropout draws, and batch norm measures, per replica; without them the arithmetic is the same.
plain = {
    "dropout": 0.0,
    "rejection_hidden": [],
    "optimizer": "sgd",
    "weight_decay": 0.0,
    "widths": [8],
}
weights = []
for devices in (1, 2):
    settings = Settings.of(
        method="selectivenet", coverage=0.55, epochs=2, devices=devices, overrides=plain
    )
    model = fitting.fit(fitting.Plan.make(from_arrays(*logistic(200)[:2]), settings)).model
    weights.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
print(np.abs(weights[0] - weights[1]).max())
