"""Transformations of a `tf.data.Dataset`."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_risan.utils.errors import format_names


def get_input_shapes(dataset: Any) -> list[tuple[int | None, ...]]:
    """Return the row shape of each input in flattened order, with None for a variable size."""
    return [tuple(spec.shape[1:]) for spec in keras.tree.flatten(dataset.element_spec[0])]


def encode_dataset_labels(dataset: Any, classes: Sequence[Any]) -> Any:
    """Return `dataset` with each label or one-hot row replaced by its index in `classes`."""
    import tensorflow as tf

    def encode_batch(x: Any, y: Any, *weights: Any) -> tuple[Any, ...]:
        if y.shape.rank == 2 and y.shape[1] == 1:
            y = y[:, 0]
        elif y.shape.rank == 2:
            y = tf.cast(y, tf.float32)
            message = "`y` must hold one label per row. Received rows that are not one-hot."
            tf.debugging.assert_near(tf.reduce_sum(y, 1), 1.0, atol=1e-3, message=message)
            y = tf.argmax(y, axis=1)
        matches = tf.equal(y[:, None], tf.cast(tf.constant(list(classes)), y.dtype))
        message = f"A label is not among the model's classes, {format_names(classes)}."
        tf.debugging.assert_equal(tf.reduce_any(matches, axis=1), True, message)
        return (x, tf.argmax(matches, axis=1, output_type=tf.int32), *weights)

    return dataset.map(encode_batch)
