"""A Gaussian-kernel machine with a rejection band, as a Keras model."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_risan.backend.registration import register_serializable
from keras_risan.models.base import AbstainingModel
from keras_risan.models.network import Heads, Shape
from keras_risan.utils.types import Array, Tensor


@register_serializable
class KernelMachine(AbstainingModel):
    """The predictor of both SVMs. A solver sets its weights; `fit` does not apply.

    Args:
        backbone: An identity layer.
        rows: The number of support vectors.
        gamma: The kernel is `exp(-gamma * squared_distance)`.
        lam: The regularization strength that the solver used.
        d: The rejection cost that the solver used.
        **kwargs: See `AbstainingModel`; `members` is required.
    """

    native_rule_description = "|f| > rho"

    def __init__(
        self, backbone: keras.Layer, rows: int, gamma: float, lam: float, d: float, **kwargs: Any
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.remember(rows=rows, gamma=gamma, lam=lam, d=d)

    @classmethod
    def from_solution(
        cls,
        support: Array,
        coefficients: Array,
        offsets: Array,
        gamma: float,
        lam: float,
        d: float,
        classes: Sequence[Any],
    ) -> Self:
        """Build from (members, rows) `coefficients` and (members, 2) `offsets`: bias and rho."""
        identity = keras.layers.Identity()
        model = cls(identity, len(support), gamma, lam, d, classes=classes, members=len(offsets))
        model.build((None, support.shape[1]))
        model.support.assign(support)
        model.coefficients.assign(coefficients)
        model.offsets.assign(offsets)
        return model

    @property
    def band_costs(self) -> list[float]:
        return [self.d]

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        self.support = self.add_state_weight("support", (self.rows, shape[-1]))
        self.coefficients = self.add_state_weight("coefficients", (self.members, self.rows))
        self.offsets = self.add_state_weight("bias_and_rho", (self.members, 2))

    def run_heads(self, features: Tensor, x: Tensor, training: bool) -> Heads:
        distances = (
            ops.sum(ops.square(features), axis=-1, keepdims=True)
            - 2 * ops.matmul(features, ops.transpose(self.support))
            + ops.sum(ops.square(self.support), axis=-1)
        )
        f = ops.sum(ops.exp(-self.gamma * distances) * self.coefficients, -1) + self.offsets[:, 0]
        rho = self.offsets[:, 1] + ops.zeros_like(f)
        return {"logits": ops.stack([-f, f], axis=-1), "f": f, "rho": rho[..., None]}

    def margin(self, heads: Heads) -> Tensor:
        return ops.abs(heads["f"])[..., None] - heads["rho"]
