"""The papers' losses, as pure functions on `keras.ops`, and RISAN's as a Keras `Loss`.

The batch is the first axis and the classes are the last. Axes between them, such as the members of
a vectorized ensemble, are preserved.
"""

from typing import Any

from keras import Loss, ops

from keras_risan.backend.registration import register_serializable
from keras_risan.selection.operating_point import validate_abstention_cost
from keras_risan.utils.errors import RisanError, make_parameter_error
from keras_risan.utils.types import Json, Tensor


def double_sigmoid(z: Tensor, rho: Tensor, d: Tensor, gamma: Tensor = 1.0) -> Tensor:
    """Compute RISAN's double sigmoid loss, `2d s(z - rho) + 2(1 - d) s(z + rho)`.

    The paper's `s(a) = 1 / (1 + exp(gamma a))` is decreasing: it is `sigmoid(-gamma a)`.

    Args:
        z: The signed margin `y f(x)`, for `y = ±1`.
        rho: The half-width of the rejection band; broadcasts against `z`.
        d: The rejection cost, where an error costs 1.
        gamma: The steepness of both sigmoids.

    Returns:
        The unreduced loss.

    Example:
        `double_sigmoid(0.0, 0.0, d=0.2)` is 1.

    References:
        Kalra, Shah and Manwani, RISAN, UAI 2021, Eq. 3.
    """
    return 2 * d * ops.sigmoid(gamma * (rho - z)) + 2 * (1 - d) * ops.sigmoid(-gamma * (z + rho))


def select_class(labels: Tensor, values: Tensor) -> Tensor:
    """Return `values[..., label]` for each row's class index in `labels`."""
    return ops.sum(ops.where(ops.one_hot(labels, values.shape[-1]) > 0, values, 0.0), axis=-1)


def top_two_margin(labels: Tensor, logits: Tensor) -> Tensor:
    """Compute half the difference between the true class's logit and the largest other logit.

    This generalizes `y f(x)`, which it equals for the two logits `(-f, f)`.

    Args:
        labels: Class indices.
        logits: One logit per class.

    Returns:
        The signed margin of each row.
    """
    is_true = ops.one_hot(labels, logits.shape[-1]) > 0
    largest_other = ops.max(ops.where(is_true, float("-inf"), logits), axis=-1)
    return (select_class(labels, logits) - largest_other) / 2


def cross_entropy(labels: Tensor, logits: Tensor, smoothing: float = 0.0) -> Tensor:
    """Compute the softmax cross-entropy.

    Args:
        labels: Class indices.
        logits: One logit per class.
        smoothing: The target probability that is spread uniformly over all classes.

    Returns:
        The unreduced loss.
    """
    class_count = logits.shape[-1]
    targets = ops.one_hot(labels, class_count) * (1 - smoothing) + smoothing / class_count
    return -ops.sum(targets * ops.log_softmax(logits), axis=-1)


def selective_loss(
    losses: Tensor, g: Tensor, coverage: float, penalty: float = 32.0, weights: Tensor = 1.0
) -> Tensor:
    """Compute SelectiveNet's `mean(losses g) / mean(g) + penalty max(0, coverage - mean(g))²`.

    The authors' code omits the division by `mean(g)`; this follows their paper.

    Args:
        losses: The prediction loss of each row.
        g: The selection probability of each row.
        coverage: The target coverage.
        penalty: The paper's lambda.
        weights: Sample weights.

    Returns:
        The loss, reduced over the batch axis, since coverage is a batch statistic.

    References:
        Geifman and El-Yaniv, SelectiveNet, ICML 2019.
    """
    weights = weights * ops.ones_like(g)
    total_weight = ops.maximum(ops.sum(weights, axis=0), 1e-12)
    batch_coverage = ops.sum(weights * g, axis=0) / total_weight
    risk = ops.sum(weights * losses * g, axis=0) / total_weight / ops.maximum(batch_coverage, 1e-12)
    return risk + penalty * ops.square(ops.relu(coverage - batch_coverage))


def abstaining_loss(losses: Tensor, answer_log_odds: Tensor, alpha: Tensor) -> Tensor:
    """Compute DAC's loss, `q losses - alpha log q`, where `q` is the probability of answering.

    Args:
        losses: The cross-entropy over the real classes.
        answer_log_odds: `logsumexp(class logits) - abstention logit`.
        alpha: The abstention penalty.

    Returns:
        The unreduced loss.

    References:
        Thulasidasan et al., Combating Label Noise in Deep Learning Using Abstention, ICML 2019.
    """
    return ops.sigmoid(answer_log_odds) * losses + alpha * ops.softplus(-answer_log_odds)


def self_adaptive_loss(labels: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
    """Compute Self-Adaptive Training's loss, `-t log p_y - (1 - t) log p_abstain`.

    Args:
        labels: Class indices.
        logits: One logit per class, then the abstention logit.
        targets: The soft target `t` of each row's label.

    Returns:
        The unreduced loss.

    References:
        Huang, Zhang and Zhang, Self-Adaptive Training, NeurIPS 2020.
    """
    log_p = ops.log_softmax(logits)
    return -targets * select_class(labels, log_p) - (1 - targets) * log_p[..., -1]


def gambler_loss(labels: Tensor, logits: Tensor, payoff: float) -> Tensor:
    """Compute the Deep Gamblers loss, `-log(p_y + p_abstain / payoff)`.

    Args:
        labels: Class indices.
        logits: One logit per class, then the abstention logit.
        payoff: The paper's `o`. A larger value discourages abstention.

    Returns:
        The unreduced loss.

    References:
        Liu et al., Deep Gamblers, NeurIPS 2019.
    """
    log_p = ops.log_softmax(logits)
    return -ops.logaddexp(select_class(labels, log_p), log_p[..., -1] - ops.log(float(payoff)))


def split_columns(y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return class indices, logits and `rho`, from the columns `(f, rho)` or K logits and `rho`."""
    y_pred = ops.cast(y_pred, "float32")
    if len(y_pred.shape) < 2 or y_pred.shape[-1] < 2:
        raise RisanError(
            "`y_pred` must have the columns (f, rho), or K logits and rho. Received shape: "
            f"{tuple(y_pred.shape)}. Concatenate the two heads."
        )
    logits, rho = y_pred[..., :-1], y_pred[..., -1]
    labels = ops.cast(ops.reshape(y_true, ops.shape(rho)), "int32")
    if logits.shape[-1] == 1:
        return ops.where(labels == -1, 0, labels), ops.concatenate([-logits, logits], -1), rho
    return labels, logits, rho


def validate_double_sigmoid_parameters(
    d: float, gamma: float, class_count: int | None = None
) -> None:
    """Raise a `RisanError` unless `gamma` is positive and `d` suits `class_count` classes."""
    validate_abstention_cost(d, class_count)
    if not gamma > 0:
        raise make_parameter_error("gamma", "above 0", gamma)


@register_serializable
class DoubleSigmoidLoss(Loss):
    """The double sigmoid loss, for a model of your own.

    `y_pred` has the columns `(f, rho)` for two classes, or K logits and then `rho`. Keep `rho`
    nonnegative, with a ReLU or a softplus. `y_true` holds class indices; with two classes, -1 also
    denotes the first.

    Args:
        d: The rejection cost, where an error costs 1.
        gamma: The steepness of both sigmoids.
        name: The name of the loss.
        **kwargs: Arguments of `keras.Loss`.

    Raises:
        RisanError: If `d` or `gamma` is out of range.

    Example:
        `model.compile("adam", kr.DoubleSigmoidLoss(d=0.2))`
    """

    def __init__(
        self, d: float = 0.1, gamma: float = 1.0, name: str = "double_sigmoid", **kwargs: Any
    ) -> None:
        super().__init__(name=name, **kwargs)
        validate_double_sigmoid_parameters(d, gamma)
        self.d, self.gamma = d, gamma

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        labels, logits, rho = split_columns(y_true, y_pred)
        class_count = logits.shape[-1]
        validate_double_sigmoid_parameters(self.d, self.gamma, class_count)
        loss = double_sigmoid(top_two_margin(labels, logits), rho, self.d, self.gamma)
        # A graph cannot raise on every backend, so an invalid class index yields NaN.
        return ops.where((labels >= 0) & (labels < class_count), loss, float("nan"))

    def get_config(self) -> Json:
        return {**super().get_config(), "d": self.d, "gamma": self.gamma}
