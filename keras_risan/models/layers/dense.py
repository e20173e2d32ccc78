"""Dense layers, for a single network or a vectorized ensemble."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_risan.backend.registration import register_serializable
from keras_risan.utils.types import Json, Tensor


def draw_seed() -> int:
    """Return a seed from NumPy. Keras uses `random`, which other threads (Dask's) also advance."""
    return int(np.random.randint(2**31))


@register_serializable
class MemberDense(keras.layers.Layer):
    """A `Dense` layer for each member of a vectorized ensemble.

    It maps (batch, members, features) to (batch, members, units). An input whose member axis has
    size 1 is shared by all members, in one matrix product.

    Args:
        units: The output width.
        members: The number of members.
        activation: The name of a Keras activation.
        gain: Scales the Glorot initialization. It is not saved.
        gate_speed: If nonzero, each input has a learned log-scale with this learning-rate
            multiplier, which performs soft feature selection.
    """

    def __init__(
        self,
        units: int,
        members: int,
        activation: str | None = None,
        gain: float = 1.0,
        gate_speed: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.members, self.activation = units, members, activation
        self.gain, self.gate_speed = gain, gate_speed
        self.kernel_initializer: Any = None
        self.bias_initializer: Any = "zeros"

    def build(self, input_shape: tuple[int, ...]) -> None:
        members, input_width = self.members, input_shape[-1]
        limit = self.gain * (6 / (input_width + self.units)) ** 0.5  # Glorot's, for one member.
        initializer = self.kernel_initializer or keras.initializers.RandomUniform(
            -limit, limit, draw_seed()
        )
        self.kernel = self.add_weight(
            shape=(members, input_width, self.units), initializer=initializer, name="kernel"
        )
        self.bias = self.add_weight(
            shape=(members, self.units), initializer=self.bias_initializer, name="bias"
        )
        if self.gate_speed:
            self.gate = self.add_weight(
                shape=(members, input_width, 1), initializer="zeros", name="gate"
            )

    def call(self, inputs: Tensor) -> Tensor:
        kernel = self.kernel
        if self.gate_speed:  # Scaling the inputs instead would require their gradient.
            kernel = kernel * ops.exp(self.gate_speed * self.gate)
        if inputs.shape[1] == 1:
            outputs = ops.tensordot(ops.squeeze(inputs, 1), kernel, ((1,), (1,)))
        else:
            outputs = ops.matmul(ops.transpose(inputs, (1, 0, 2)), kernel)
            outputs = ops.transpose(outputs, (1, 0, 2))
        return keras.activations.get(self.activation)(outputs + self.bias)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], self.members, self.units)

    def get_config(self) -> Json:
        names = ("units", "members", "activation", "gate_speed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def build_dense_layer(
    units: int, members: int | None, activation: str | None = None, gain: float = 1.0
) -> keras.Layer:
    """Return a Glorot-initialized `Dense`, or with `members` a `MemberDense`."""
    if members:
        return MemberDense(units, members, activation, gain)
    glorot = keras.initializers.VarianceScaling(gain**2, "fan_avg", "uniform", draw_seed())
    return keras.layers.Dense(units, activation, kernel_initializer=glorot)


def build_dense_stack(
    widths: Sequence[int],
    members: int | None = None,
    dropout: float = 0.0,
    batch_norm: bool = False,
    activation: str = "relu",
    batch_norm_momentum: float = 0.9,
) -> list[keras.Layer]:
    """Return dense layers, each followed by activation, batch norm and dropout, in that order."""
    layers = []
    for width in widths:
        layers.append(build_dense_layer(width, members, activation))
        if batch_norm:
            norm = keras.layers.BatchNormalization(momentum=batch_norm_momentum)
            if members:  # Flattening gives each member's units their own statistics.
                layers += [keras.layers.Flatten(), norm, keras.layers.Reshape((members, width))]
            else:
                layers.append(norm)
        if dropout:
            # Members receive different rows, so they can share one mask.
            noise_shape = (None, 1, width) if members else None
            layers.append(keras.layers.Dropout(dropout, noise_shape, draw_seed()))
    return layers
