"""Self-Adaptive Training (Huang, Zhang and Zhang 2020), in its selective classification form."""

from typing import Any

import keras
from keras import ops

from keras_risan import losses
from keras_risan.backend.keras_internals import replace_variable
from keras_risan.backend.registration import register_serializable
from keras_risan.models.abstention_class import AbstentionClassModel, concatenate_logits
from keras_risan.models.network import Heads, Shape, compute_weighted_mean
from keras_risan.utils.errors import make_parameter_error
from keras_risan.utils.types import Tensor


@register_serializable
class SelfAdaptiveTraining(AbstentionClassModel):
    """Trains K + 1 logits with `-t log p_y - (1 - t) log p_abstain`, and ranks by `p_abstain`.

    Each training row's target `t` starts at 1, and is a moving average of the probability `q_y` of
    its label among the K classes. That needs row indices, which `fit` supplies for arrays. The
    batches of a `tf.data.Dataset` or `PyDataset` have none, so there `t` is the current `q_y`.

    Args:
        backbone: Any Keras network.
        momentum: The weight of a row's previous target.
        warmup: The fraction of the epochs trained with plain cross-entropy.
        row_count: The number of stored targets. `allocate_row_state` sets it.
        **kwargs: See `AbstainingModel`.

    Raises:
        RisanError: If `momentum` or `warmup` is out of range.

    Example:
        `kr.SelfAdaptiveTraining(backbone)`
    """

    needs_row_indices = True

    def __init__(
        self,
        backbone: keras.Layer,
        momentum: float = 0.9,
        warmup: float = 0.2,
        row_count: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        for name, value in {"momentum": momentum, "warmup": warmup}.items():
            if not 0 <= value < 1:
                raise make_parameter_error(name, "at least 0 and below 1", value)
        self.remember(momentum=momentum, warmup=warmup, row_count=row_count)
        self.row_count: int

    def get_warmup_epochs(self, epochs: int) -> int:
        return int(min(round(self.warmup * epochs), epochs - 1))

    def _create_targets(self) -> keras.Variable:
        return keras.Variable(
            keras.initializers.Ones(),
            (self.row_count * (self.members or 1),),
            "float32",
            trainable=False,
            aggregation="only_first_replica",
            name="targets",
        )

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        super().build_heads(shape, x)
        self.targets = self._create_targets()

    def allocate_row_state(self, row_count: int) -> None:
        """Provide a target for each of `row_count` rows. An unchanged count keeps the targets."""
        if row_count == self.row_count:
            return
        self.row_count = row_count
        if self.built:
            replace_variable(self, "targets", self._create_targets())
            self.clear_traced_functions()

    def _update_targets(self, row_indices: Tensor, q: Tensor) -> Tensor:
        if self.members:
            row_indices = row_indices * self.members + ops.arange(self.members, dtype="int32")
        previous = ops.take(self.targets, row_indices)
        updated = self.momentum * previous + (1 - self.momentum) * q
        targets = ops.where(self.is_warming_up(), previous, updated)
        indices, values = ops.reshape(row_indices, (-1, 1)), ops.reshape(targets, (-1,))
        self.targets.assign(ops.scatter_update(self.targets.value, indices, values))
        return targets

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        targets = ops.stop_gradient(losses.select_class(y, ops.softmax(heads["logits"])))
        if training and "row_indices" in heads:
            targets = self._update_targets(heads["row_indices"], targets)
        loss = ops.where(
            self.is_warming_up(),
            self.compute_row_losses(y, heads["logits"]),
            losses.self_adaptive_loss(y, concatenate_logits(heads), targets),
        )
        return compute_weighted_mean(loss, weights)
