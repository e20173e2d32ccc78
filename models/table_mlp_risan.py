"""RISAN's Fig. 1 on a table, in plain Keras: dense layers and one constant band."""

import keras
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import keras_risan as kr

x, y = load_breast_cancer(return_X_y=True)
x, x_held_out, y, y_held_out = train_test_split(x, y, test_size=0.4, random_state=0)
x_calibrate, x_test, y_calibrate, y_test = train_test_split(x_held_out, y_held_out, random_state=0)

keras.utils.set_random_seed(0)
standardize = keras.layers.Normalization()
standardize.adapt(x)
backbone = keras.Sequential(
    [standardize, kr.backbones.mlp((64, 64, 64), dropout=0.2, batch_norm=True)]
)
model = kr.RISAN(backbone, d=0.1, band="constant", auxiliary=False)
model.compile("adamw")
model.fit(x, y, epochs=20, verbose=0)
model.calibrate(x_calibrate, y_calibrate)
print(model.evaluate(x_test, y_test, verbose=0, return_dict=True))
model.save("runs/table_mlp_risan.keras")
