"""Optimizers that use TensorFlow's fused update kernels, and Keras's own update elsewhere."""

from typing import Any

import keras
from keras import ops

from keras_risan.backend.hardware import is_tensorflow_backend
from keras_risan.backend.registration import register_serializable
from keras_risan.utils.types import Json, Tensor


@register_serializable
class L2SGD(keras.optimizers.SGD):
    """Nesterov SGD that adds the L2 penalty to the gradient instead of the loss.

    The update equals that of `kernel_regularizer=L2(...)`. To exempt layers, call Keras's
    `exclude_from_weight_decay(var_list=...)` before the optimizer is built.

    Args:
        learning_rate: A float or a schedule.
        convolution_l2: The L2 coefficient of convolution kernels.
        dense_l2: The L2 coefficient of dense kernels.
        decay: Keras 2's inverse-time decay: the rate is divided by `1 + decay * step`.
    """

    def __init__(
        self,
        learning_rate: Any,
        convolution_l2: float,
        dense_l2: float,
        decay: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **{"momentum": 0.9, **kwargs, "nesterov": True})
        self.convolution_l2, self.dense_l2, self.decay = convolution_l2, dense_l2, decay

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        l2 = self.convolution_l2 if len(variable.shape) == 4 else self.dense_l2
        if l2 and len(variable.shape) > 1 and self._use_weight_decay(variable):
            gradient = 2 * l2 * variable + ops.convert_to_tensor(gradient, sparse=False)
        if self.decay:
            learning_rate = learning_rate / (1 + self.decay * ops.cast(self.iterations, "float32"))
        if not _can_fuse(gradient):
            super().update_step(gradient, variable, learning_rate)
            return
        import tensorflow as tf

        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=self.momentums[self._get_variable_index(variable)].handle,
            lr=learning_rate,
            grad=gradient,
            momentum=self.momentum,
            use_nesterov=True,
        )

    def get_config(self) -> Json:
        names = ("convolution_l2", "dense_l2", "decay")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@register_serializable
class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam, in one pass over the weights on TensorFlow. With `weight_decay` it is AdamW."""

    def get_momentum(self, variable: Any) -> keras.Variable:
        """Return the first-moment slot of `variable`."""
        return self._momentums[self._get_variable_index(variable)]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if self.amsgrad or not _can_fuse(gradient):
            super().update_step(gradient, variable, learning_rate)
            return
        import tensorflow as tf

        step = ops.cast(self.iterations + 1, "float32")
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.get_momentum(variable).handle,
            v=self._velocities[self._get_variable_index(variable)].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


def _can_fuse(gradient: Tensor) -> bool:
    """Return whether `gradient` is a dense TensorFlow tensor; an `Embedding`'s is sparse."""
    return is_tensorflow_backend() and not hasattr(gradient, "indices")
