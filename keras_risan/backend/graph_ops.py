"""`keras.ops` for a TensorFlow graph whose time is spent in table look-ups."""

from typing import Any

import tensorflow as tf
from keras import ops

from keras_risan.utils.types import Tensor


class GraphOps:
    """A namespace like `keras.ops`, whose `take` requires nonnegative indices."""

    def __getattr__(self, name: str) -> Any:
        return getattr(ops, name)

    def take(self, table: Tensor, indices: Tensor, axis: int) -> Tensor:
        # Keras wraps negative indices in three more passes, and GatherNd copies scalars faster.
        if len(table.shape) == 1:
            return tf.gather_nd(table, tf.expand_dims(indices, -1))
        return tf.gather(table, indices, axis=axis)
