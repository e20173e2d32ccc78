"""Compiled inference, without the start-up cost of Keras's `predict`."""

from collections.abc import Callable
from typing import Any

import keras

from keras_risan.backend.hardware import is_tensorflow_backend
from keras_risan.utils.types import Array


def get_dtype_name(array: Array) -> str:
    return "string" if array.dtype == object else array.dtype.name


class InferenceCache:
    """Runs a model on a batch, tracing once per input signature.

    It is a plain object, so neither Keras nor TensorFlow saves the traces with the model.
    """

    def __init__(self) -> None:
        self._functions: dict[str, Callable[[Any], Any]] = {}

    def run_model(self, model: keras.Model, x: Any) -> Any:
        """Return the outputs of the built `model` for `x`, an array or a structure of arrays."""
        key = repr(keras.tree.map_structure(lambda array: (array.shape[1:], array.dtype), x))
        if key not in self._functions:
            trace = _trace_tensorflow if is_tensorflow_backend() else _trace_jax
            self._functions[key] = trace(model, x)
        return self._functions[key](x)


def _trace_jax(model: keras.Model, x: Any) -> Callable[[Any], Any]:
    import jax

    function = jax.jit(lambda *state: model.stateless_call(*state, training=False)[0])
    groups = (model.trainable_variables, model.non_trainable_variables)
    return lambda batch: function(
        *([variable.value for variable in group] for group in groups), batch
    )


def _trace_tensorflow(model: keras.Model, x: Any) -> Callable[[Any], Any]:
    import tensorflow as tf

    signature = keras.tree.map_structure(
        lambda array: tf.TensorSpec((None, *array.shape[1:]), get_dtype_name(array)), x
    )
    function = tf.function(lambda batch: model(batch, training=False), autograph=False)
    traced = function.get_concrete_function(signature)
    return lambda batch: traced(keras.tree.map_structure(tf.constant, batch))
