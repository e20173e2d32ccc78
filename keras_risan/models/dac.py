"""The deep abstaining classifier (Thulasidasan et al. 2019)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_risan import losses
from keras_risan.backend.registration import register_serializable
from keras_risan.models.abstention_class import AbstentionClassModel, compute_answer_log_odds
from keras_risan.models.network import Heads, Shape, compute_weighted_mean
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.utils.types import Json, Tensor

_MOVING_AVERAGE_WEIGHT = 0.05
_INITIAL_ALPHA_RATIO = 1 / 64
_PROPORTIONAL_GAIN, _INTEGRAL_GAIN, _DERIVATIVE_GAIN, _TIME_STEP = 0.1, 0.1, 0.05, 0.01


def _update_moving_average(average: Tensor, value: Tensor) -> Tensor:
    return (1 - _MOVING_AVERAGE_WEIGHT) * average + _MOVING_AVERAGE_WEIGHT * value


@register_serializable
class DAC(AbstentionClassModel):
    """Abstains where the logit of an additional class is the largest.

    Args:
        backbone: Any Keras network.
        coverage: The target coverage of the PID controller that sets the abstention penalty alpha.
            By default alpha rises linearly to 1.
        warmup: The epochs of plain cross-entropy, capped at a fifth of the training.
        **kwargs: See `AbstainingModel`.

    Raises:
        RisanError: If `coverage` is out of range.

    Example:
        `kr.DAC(backbone, coverage=0.8)`
    """

    native_rule_description = "a real class has the largest logit"

    def __init__(
        self, backbone: keras.Layer, coverage: float | None = None, warmup: int = 10, **kwargs: Any
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.remember(coverage=OperatingPoint(coverage=coverage).coverage, warmup=warmup)

    @classmethod
    def get_config_for_operating_point(cls, point: OperatingPoint, costs: Sequence[float]) -> Json:
        return {"coverage": point.coverage}

    def get_default_point(self) -> OperatingPoint:
        return OperatingPoint(coverage=self.coverage)

    def get_warmup_epochs(self, epochs: int) -> int:
        return int(min(self.warmup, max(1, epochs // 5), epochs - 1))

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        super().build_heads(shape, x)
        member_axis = shape[1:-1]
        self.alpha = self.add_state_weight("alpha", member_axis)
        self.mean_loss = self.add_state_weight("mean_loss", member_axis)
        self.abstention_rate = self.add_state_weight("abstention", member_axis)
        self.integral = self.add_state_weight("integral", member_axis)

    def margin(self, heads: Heads) -> Tensor:
        return (ops.max(heads["logits"], axis=-1) - heads["abstain_logit"])[..., None]

    def _step_controller(self, heads: Heads) -> Tensor:
        """Advance the authors' PID controller by one batch, and return the new alpha."""
        batch_rate = ops.mean(ops.cast(heads["margin"][..., 0] <= 0, "float32"), axis=0)
        rate = _update_moving_average(self.abstention_rate, batch_rate)
        error = 1 - self.coverage - rate
        integral = ops.clip(self.integral + _INTEGRAL_GAIN * error * _TIME_STEP, -1, 1)
        derivative = _DERIVATIVE_GAIN * (rate - self.abstention_rate) / _TIME_STEP
        control = ops.clip(_PROPORTIONAL_GAIN * error + integral - derivative, -1, 1)
        is_warmup = self.is_warming_up()
        self.abstention_rate.assign(ops.where(is_warmup, 0.0, rate))
        self.integral.assign(ops.where(is_warmup, 0.0, integral))
        return ops.where(is_warmup, self.mean_loss.value, ops.relu(self.alpha - control))

    def _compute_ramped_alpha(self) -> Tensor:
        epoch, epochs, warmup_epochs = (self.progress[index] for index in range(3))
        fraction = (epoch - warmup_epochs + 1e-6) / (epochs - 1 - warmup_epochs + 1e-6)
        initial_alpha = self.mean_loss * _INITIAL_ALPHA_RATIO
        return initial_alpha + (1 - initial_alpha) * ops.clip(fraction, 0, 1)

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        row_losses = self.compute_row_losses(y, heads["logits"])
        log_odds, is_warmup = compute_answer_log_odds(heads), self.is_warming_up()
        if training:
            batch_loss = ops.stop_gradient(ops.mean(ops.sigmoid(log_odds) * row_losses, axis=0))
            mean_loss = self.mean_loss.value
            updated = ops.where(is_warmup, _update_moving_average(mean_loss, batch_loss), mean_loss)
            self.mean_loss.assign(ops.where(mean_loss == 0, batch_loss, updated))
            is_ramped = self.coverage is None
            alpha = self._compute_ramped_alpha() if is_ramped else self._step_controller(heads)
            self.alpha.assign(alpha)
        loss = losses.abstaining_loss(row_losses, log_odds, ops.convert_to_tensor(self.alpha))
        return compute_weighted_mean(ops.where(is_warmup, row_losses, loss), weights)
