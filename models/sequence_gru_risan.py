"""RISAN on a recurrent backbone, in plain Keras: is a noisy random walk drifting up or down?"""

import keras
import numpy as np

import keras_risan as kr

rng = np.random.default_rng(0)
rises = rng.random(4_000) < 0.5
x = rng.normal(np.where(rises, 0.3, -0.3)[:, None, None], 1, (4_000, 20, 1))
y = np.where(rises, "up", "down")

keras.utils.set_random_seed(0)
model = kr.RISAN(keras.Sequential([keras.Input((None, 1)), keras.layers.GRU(16)]), d=0.1)
model.compile(keras.optimizers.AdamW(0.01))
model.fit(x[:2_000], y[:2_000], epochs=4, batch_size=64, verbose=0)
model.calibrate(x[2_000:3_000], y[2_000:3_000])
print(model.evaluate(x[3_000:], y[3_000:], verbose=0, return_dict=True))
model.save("runs/sequence_gru_risan.keras")
