"""The decorator that registers a class for `.keras` serialization."""

import keras

PACKAGE = "keras_risan"

register_serializable = keras.saving.register_keras_serializable(package=PACKAGE)
