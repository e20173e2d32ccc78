"""TensorFlow kernels that have no equivalent in `keras.ops`."""

from keras import ops

from keras_risan.utils.types import Tensor


def apply_fused_batch_norm(
    inputs: Tensor, scale: Tensor, offset: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the normalized feature maps, their mean, and their biased variance."""
    import tensorflow as tf

    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        inputs, scale, offset, epsilon=epsilon
    )
    # The kernel returns the unbiased variance; Keras tracks the biased one.
    count = ops.cast(ops.size(inputs) // inputs.shape[-1], "float32")
    return outputs, mean, variance * ops.maximum(count - 1, 1) / count


def draw_random_bytes(like: Tensor, seed: Tensor) -> Tensor:
    """Return uniform uint8 values in the shape of `like`, whose size must be a multiple of 4."""
    import tensorflow as tf

    words = tf.random.stateless_uniform(
        [tf.size(like) // 4], ops.cast(seed, "int32"), None, None, tf.uint32
    )
    return tf.reshape(tf.bitcast(words, tf.uint8), tf.shape(like))
