"""Streaming Keras metrics for selective prediction.

In a model of your own, they read the same `y_pred` as `DoubleSigmoidLoss`.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import keras
from keras import ops

from keras_risan.backend.keras_internals import get_metric_implementation, set_metric_direction
from keras_risan.backend.registration import register_serializable
from keras_risan.losses import split_columns
from keras_risan.utils.types import Json, Tensor


class BatchOutcome(NamedTuple):
    """Per-row results of a batch.

    Attributes:
        losses: The 0-1 loss of the best guess, or its squared error.
        answered: 1.0 where the row is answered, else 0.0.
        weights: Sample weights.
        heads: The model's outputs, with any member axis merged into the rows.
    """

    losses: Tensor
    answered: Tensor
    weights: Tensor
    heads: Mapping[str, Tensor]


class OutcomeMean(keras.metrics.Mean):
    """A weighted mean of a function of `BatchOutcome`."""

    default_name: ClassVar[str]
    direction: ClassVar[Literal["up", "down"]] = "down"

    def __init__(self, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(name=name or self.default_name, **kwargs)
        set_metric_direction(self, self.direction)

    def compute_values(self, outcome: BatchOutcome) -> tuple[Tensor, Tensor]:
        """Return each row's value and weight."""
        raise NotImplementedError

    def record_outcome(self, outcome: BatchOutcome) -> None:
        values, weights = self.compute_values(outcome)
        # An invalid row, which is abstained on, may have NaN outputs.
        super().update_state(ops.where(weights > 0, values, 0.0), sample_weight=weights)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        labels, logits, rho = split_columns(y_true, y_pred)
        top = ops.top_k(logits, 2)[0]
        answered = ops.cast((top[..., 0] - top[..., 1]) / 2 > rho, "float32")
        errors = ops.cast(ops.not_equal(ops.argmax(logits, axis=-1), labels), "float32")
        weights = ops.ones_like(errors) if sample_weight is None else sample_weight
        weights = ops.reshape(ops.cast(weights, "float32"), ops.shape(errors))
        self.record_outcome(BatchOutcome(errors, answered, weights, {}))


@register_serializable
class Coverage(OutcomeMean):
    """The fraction of rows that are answered.

    Example:
        `model.compile("adam", kr.DoubleSigmoidLoss(d=0.2), metrics=[kr.Coverage()])`
    """

    default_name, direction = "coverage", "up"

    def compute_values(self, outcome: BatchOutcome) -> tuple[Tensor, Tensor]:
        return outcome.answered, outcome.weights


@register_serializable
class SelectiveRisk(OutcomeMean):
    """The mean loss of the answered rows; 0 while none is answered.

    Example:
        `model.compile("adam", kr.DoubleSigmoidLoss(d=0.2), metrics=[kr.SelectiveRisk()])`
    """

    default_name = "selective_risk"

    def compute_values(self, outcome: BatchOutcome) -> tuple[Tensor, Tensor]:
        return outcome.losses, outcome.weights * outcome.answered


@register_serializable
class CostRisk(OutcomeMean):
    """The 0-d-1 risk: `d` for an abstention, 1 for a wrong answer.

    Args:
        d: The rejection cost.
        name: The key in the logs.

    Example:
        `model.compile("adam", kr.DoubleSigmoidLoss(d=0.2), metrics=[kr.CostRisk(0.2)])`
    """

    default_name = "cost_risk"

    def __init__(self, d: float = 0.1, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.d = d

    def compute_values(self, outcome: BatchOutcome) -> tuple[Tensor, Tensor]:
        return ops.where(outcome.answered > 0, outcome.losses, self.d), outcome.weights

    def get_config(self) -> Json:
        return {**super().get_config(), "d": self.d}


class Accuracy(OutcomeMean):
    """The accuracy of the best guess, at full coverage."""

    default_name, direction = "accuracy", "up"

    def compute_values(self, outcome: BatchOutcome) -> tuple[Tensor, Tensor]:
        return 1 - outcome.losses, outcome.weights


class MeanAbsoluteOutput(OutcomeMean):
    """The mean absolute value of the model output `output_name`, over rows and bands."""

    def __init__(self, output_name: str, name: str) -> None:
        super().__init__(name)
        self.output_name = output_name

    def compute_values(self, outcome: BatchOutcome) -> tuple[Tensor, Tensor]:
        values = ops.mean(ops.abs(outcome.heads[self.output_name]), axis=-1)
        return values, ops.where(ops.isfinite(values), outcome.weights, 0.0)


def format_metric_inputs(
    metric: keras.Metric, labels: Tensor, probabilities: Tensor
) -> tuple[Tensor, Tensor]:
    """Return class indices and probabilities in the encoding that `metric` expects.

    Sparse metrics, and metrics defined outside Keras, take class indices. With two classes, Keras's
    other non-categorical metrics take the second class's indicator and probability. The rest take
    one-hot labels.
    """
    implementation = get_metric_implementation(metric)
    name, class_count = implementation.__name__.lower(), probabilities.shape[-1]
    is_binary = class_count == 2 and not any(word in name for word in ("categorical", "onehot"))
    if "sparse" in name or not implementation.__module__.startswith("keras."):
        return labels, probabilities
    if is_binary and not getattr(metric, "class_id", None) and _has_threshold(metric):
        return ops.cast(labels[:, None], "float32"), probabilities[:, 1:]
    return ops.one_hot(labels, class_count), probabilities


def _has_threshold(metric: keras.Metric) -> bool:
    """Return False for an F-score without `threshold`, which takes the argmax over classes."""
    return not (isinstance(metric, keras.metrics.FBetaScore) and metric.threshold is None)
