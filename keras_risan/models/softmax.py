"""Softmax response: an ordinary classifier that abstains where its confidence is low."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import keras
from keras import ops

from keras_risan.backend.registration import register_serializable
from keras_risan.models.base import AbstainingModel
from keras_risan.models.network import Heads, Shape, compute_weighted_mean
from keras_risan.selection.array_ops import compute_top_class
from keras_risan.selection.operating_point import DEFAULT_COST, OperatingPoint
from keras_risan.utils.errors import make_parameter_error, make_unknown_choice_error
from keras_risan.utils.types import Json, Tensor

_SCORES = ("response", "entropy", "margin")


@register_serializable
class SoftmaxResponse(AbstainingModel):
    """Trains with cross-entropy alone, and ranks rows by a function of the softmax.

    Args:
        backbone: Any Keras network.
        d: Before calibration, answer where the largest probability is above `1 - d`.
        score: Rank by the largest probability ("response"), by "entropy", or by the "margin"
            between the two largest probabilities.
        **kwargs: See `AbstainingModel`.

    Raises:
        RisanError: If `d` or `score` is invalid.

    Example:
        `kr.SoftmaxResponse(backbone, score="entropy")`
    """

    def __init__(
        self,
        backbone: keras.Layer,
        d: float = DEFAULT_COST,
        score: Literal["response", "entropy", "margin"] = "response",
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        if score not in _SCORES:
            raise make_unknown_choice_error("score", score, _SCORES)
        if not 0 < d < 1:
            raise make_parameter_error("d", "above 0 and below 1", d)
        self.remember(d=d, score=score)
        if score == "response":
            self.ranking = "softmax"
            self.native_rule_description = f"the largest probability > {1 - d:g}"

    @classmethod
    def get_config_for_operating_point(cls, point: OperatingPoint, costs: Sequence[float]) -> Json:
        return {"d": point.d or DEFAULT_COST}

    def get_default_point(self) -> OperatingPoint:
        return OperatingPoint(d=self.d)

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        self.head = self.stack(shape, self.hidden, self.width)

    def run_heads(self, features: Tensor, x: Tensor, training: bool) -> Heads:
        return {"logits": self.head(features, training=training)}

    def margin(self, heads: Heads) -> Tensor:
        # Each score is computed in log space, where confident rows do not saturate into ties.
        logits = heads["logits"]
        _, log_odds, others = compute_top_class(ops, ops.reshape(logits, (-1, self.width)))
        log_top, log_others = -ops.softplus(-log_odds), -ops.softplus(log_odds)
        if self.score == "response":
            score = log_odds - math.log((1 - self.d) / self.d)
        elif self.score == "margin":  # -log(1 - (largest - second largest))
            score = -log_others - ops.log1p(ops.max(others, axis=1))
        else:  # -log(entropy)
            entropy_of_others = -ops.sum(others * ops.log(ops.maximum(others, 1e-30)), axis=1)
            clipped = ops.minimum(log_odds, 15.0)
            top_term = ops.exp(log_top) * ops.softplus(-clipped) / ops.sigmoid(-clipped)
            score = -log_others - ops.log(top_term - log_others + entropy_of_others)
        return ops.reshape(score, ops.shape(logits[..., :1]))

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        return compute_weighted_mean(self.compute_row_losses(y, heads["logits"]), weights)
