"""Access to the global batch when TensorFlow splits it between devices."""

from typing import Any

import keras

from keras_risan.backend.hardware import is_tensorflow_backend


def gather_global_batch(values: Any) -> tuple[Any, int]:
    """Return `values` gathered from all replicas, and the replica count.

    SelectiveNet's coverage and DAC's running means are statistics of the global batch. JAX's
    sharded arrays are global already.
    """
    if not is_tensorflow_backend():
        return values, 1
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return values, 1

    def gather_tensor(value: Any) -> Any:
        return tf.ensure_shape(context.all_gather(value, axis=0), (None, *value.shape[1:]))

    return keras.tree.map_structure(gather_tensor, values), context.num_replicas_in_sync
