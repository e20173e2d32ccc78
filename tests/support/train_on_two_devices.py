"""Print the largest difference between SelectiveNet's weights on one and on two virtual devices."""

import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import keras
import numpy as np
from support.synthetic import make_logistic_data
from support.training import create_plan

from keras_risan.training.fitting import fit_plan

if keras.config.backend() == "tensorflow":
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

# Dropout and batch normalization act per replica; without them the arithmetic is the same.
overrides = {"dropout": 0.0, "rejection_hidden": [], "optimizer": "sgd", "weight_decay": 0.0}
options = {"method": "selectivenet", "coverage": 0.55, "epochs": 2}
weights = []
for devices in (1, 2):
    x, y, _ = make_logistic_data(200)
    plan = create_plan(x, y, devices=devices, overrides=overrides | {"widths": [8]}, **options)
    model = fit_plan(plan).pipeline.predictor
    weights.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
print(np.abs(weights[0] - weights[1]).max())
