"""SelectiveNet (Geifman and El-Yaniv 2019): a selection head trained for a target coverage."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_risan import losses
from keras_risan.backend.registration import register_serializable
from keras_risan.models.base import AbstainingModel
from keras_risan.models.network import Heads, Shape, compute_weighted_mean
from keras_risan.selection.operating_point import DEFAULT_COVERAGE, OperatingPoint
from keras_risan.utils.types import Json, Tensor


@register_serializable
class SelectiveNet(AbstainingModel):
    """Answers where its selection head `g(x)` exceeds a threshold.

    Args:
        backbone: Any Keras network.
        coverage: The target coverage.
        alpha: The weight of the selective loss; the auxiliary head's loss has `1 - alpha`.
        penalty: The paper's lambda, the weight of the coverage constraint.
        auxiliary: Whether to add the head that is trained on every row.
        selection_scale: Multiplies the selection head's last hidden layer; the authors use 0.1.
        shared_hidden: Whether the selection head reads the `hidden` layers, as in SelectiveNet's
            code, or the backbone, as in RISAN's comparison.
        **kwargs: See `AbstainingModel`; `regression=True` is supported.

    Raises:
        RisanError: If `coverage` is out of range.

    Example:
        `kr.SelectiveNet(backbone, coverage=0.8)`
    """

    native_rule_description = "g > 0.5"
    head_names = ("trunk", "f_head", "g_trunk", "g_head", "h_head")
    supports_regression = True

    def __init__(
        self,
        backbone: keras.Layer,
        coverage: float = DEFAULT_COVERAGE,
        alpha: float = 0.5,
        penalty: float = 32.0,
        auxiliary: bool = True,
        selection_scale: float = 1.0,
        shared_hidden: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **{"rejection_hidden": (32,), **kwargs})
        self.remember(coverage=OperatingPoint(coverage=coverage).coverage)
        self.remember(alpha=alpha, penalty=penalty, auxiliary=auxiliary)
        self.remember(selection_scale=selection_scale, shared_hidden=shared_hidden)

    @classmethod
    def get_config_for_operating_point(cls, point: OperatingPoint, costs: Sequence[float]) -> Json:
        return {"coverage": point.coverage or DEFAULT_COVERAGE}

    def get_default_point(self) -> OperatingPoint:
        return OperatingPoint(coverage=self.coverage)

    def get_warmup_epochs(self, epochs: int) -> int:
        # The classifier converges first, and an earlier epoch would have an untrained selection head.
        return epochs // 2

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        self.trunk = self.build_head("trunk", shape, self.hidden)
        self.f_head = self.build_head("f_head", self.trunk.output_shape, (), self.width)
        g_shape = self.trunk.output_shape if self.shared_hidden else shape
        self.g_trunk = self.build_head(
            "g_trunk", g_shape, self.rejection_hidden, dropout=self.rejection_dropout
        )
        self.g_head = self.build_head("g_head", self.g_trunk.output_shape, (), 1)
        if self.auxiliary:
            self.h_head = self.build_head("h_head", self.trunk.output_shape, (), self.width)

    def run_heads(self, features: Tensor, x: Tensor, training: bool) -> Heads:
        trunk = self.trunk(features, training=training)
        selection = self.g_trunk(trunk if self.shared_hidden else features, training=training)
        heads = {
            "logits": self.convert_to_target_units(self.f_head(trunk)),
            "g_logit": self.g_head(selection * self.selection_scale)[..., 0],
        }
        if self.auxiliary:
            heads["auxiliary"] = self.convert_to_target_units(self.h_head(trunk))
        return heads

    def margin(self, heads: Heads) -> Tensor:
        return heads["g_logit"][..., None]

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        row_losses, g = self.compute_row_losses(y, heads["logits"]), ops.sigmoid(heads["g_logit"])
        loss = losses.selective_loss(row_losses, g, self.coverage, self.penalty, weights)
        if not self.auxiliary:
            return loss
        auxiliary_losses = self.compute_row_losses(y, heads["auxiliary"])
        return self.alpha * loss + (1 - self.alpha) * compute_weighted_mean(
            auxiliary_losses, weights
        )
