"""Deep Gamblers (Liu et al. 2019): abstention as a bet with a fixed return."""

from typing import Any

import keras
from keras import ops

from keras_risan import losses
from keras_risan.backend.registration import register_serializable
from keras_risan.models.abstention_class import AbstentionClassModel, concatenate_logits
from keras_risan.models.network import Heads, compute_weighted_mean
from keras_risan.utils.errors import make_parameter_error
from keras_risan.utils.types import Tensor

_DEFAULT_PAYOFF = 2.2
_DEFAULT_BINARY_PAYOFF = 1.8  # With a payoff above the class count, abstaining is never optimal.


@register_serializable
class DeepGamblers(AbstentionClassModel):
    """Trains K + 1 logits with `-log(p_y + p_abstain / payoff)`, and ranks rows by `p_abstain`.

    Args:
        backbone: Any Keras network.
        payoff: The paper's `o`, above 1. By default 2.2, or 1.8 for two classes.
        warmup: The fraction of the epochs trained with plain cross-entropy.
        **kwargs: See `AbstainingModel`.

    Raises:
        RisanError: If `payoff` or `warmup` is out of range.

    Example:
        `kr.DeepGamblers(backbone, payoff=2.2)`
    """

    def __init__(
        self,
        backbone: keras.Layer,
        payoff: float | None = None,
        warmup: float = 1 / 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        if payoff is not None and not payoff > 1:
            raise make_parameter_error("payoff", "above 1", payoff)
        if not 0 <= warmup < 1:
            raise make_parameter_error("warmup", "at least 0 and below 1", warmup)
        self.remember(payoff=payoff, warmup=warmup)

    def get_warmup_epochs(self, epochs: int) -> int:
        return int(min(round(self.warmup * epochs), epochs - 1))

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        payoff = self.payoff or (_DEFAULT_BINARY_PAYOFF if self.width == 2 else _DEFAULT_PAYOFF)
        loss = ops.where(
            self.is_warming_up(),
            self.compute_row_losses(y, heads["logits"]),
            losses.gambler_loss(y, concatenate_logits(heads), payoff),
        )
        return compute_weighted_mean(loss, weights)
