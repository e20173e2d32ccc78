"""RISAN's heads on the members' logits."""

from collections.abc import Sequence

from keras_risan.predictors.tabular.member import Arrays, to_tensor
from keras_risan.selection.array_ops import cast_tensor
from keras_risan.utils.types import Namespace, Tensor

# Bounds the influence of one overconfident member, in log-odds against its top class.
_MAX_LOGIT_GAP = 16.0
_EXCLUDED = 1e30


def stack_logits(xp: Namespace, member_logits: Sequence[Tensor]) -> Tensor:
    """Return the centered logits, of shape (members, classes, rows).

    Rows are the last axis because reductions over a short last axis are slow.
    """
    logits = xp.stack([xp.transpose(values) for values in member_logits])
    logits = xp.maximum(logits - xp.max(logits, axis=1, keepdims=True), -_MAX_LOGIT_GAP)
    return logits - xp.mean(logits, axis=1, keepdims=True)


def combine_logits(xp: Namespace, stacked: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Return the weighted sum over the members, of shape (classes, rows)."""
    return xp.sum(stacked * weights[:, None, None], axis=0) + bias[:, None]


def compute_band_features(xp: Namespace, stacked: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return |f|, and the inputs of rho, of shape (3, rows).

    |f| is half the lead of the top class over the second. The inputs are a constant, the members'
    disagreement about that lead, and the log-weight of all rivals relative to the second class.
    """
    classes = xp.arange(logits.shape[0])[:, None]
    is_first = cast_tensor(xp, xp.equal(classes, xp.argmax(logits, axis=0)), "float32")
    rivals = logits - _EXCLUDED * is_first
    is_second = cast_tensor(xp, xp.equal(classes, xp.argmax(rivals, axis=0)), "float32")
    second = xp.max(rivals, axis=0)
    leads = xp.sum(stacked * (is_first - is_second), axis=1) / 2
    disagreement = xp.mean(xp.abs(leads - xp.mean(leads, axis=0)), axis=0)
    rival_weight = xp.log(xp.sum(xp.exp(rivals - second), axis=0))
    features = xp.stack([xp.ones_like(second), xp.tanh(disagreement), rival_weight])
    return (xp.max(logits, axis=0) - second) / 2, features


def compute_heads(
    xp: Namespace, member_logits: Sequence[Tensor], heads: Arrays
) -> dict[str, Tensor]:
    """Return "logits", "auxiliary", "f", "rho" and "margin", as `RISAN` defines them."""
    weights = {name: to_tensor(xp, array) for name, array in heads.items()}
    stacked = stack_logits(xp, member_logits)
    logits = combine_logits(xp, stacked, weights["f_weights"], weights["f_bias"])
    auxiliary = combine_logits(xp, stacked, weights["auxiliary_weights"], weights["auxiliary_bias"])
    absolute_f, features = compute_band_features(xp, stacked, logits)
    rho = xp.maximum(xp.sum(weights["rho_weights"][:, :, None] * features, axis=1), 0.0)
    return {
        "logits": xp.transpose(logits),
        "auxiliary": xp.transpose(auxiliary),
        "f": (logits[1] - logits[0]) / 2 if logits.shape[0] == 2 else absolute_f,
        "rho": xp.transpose(rho),
        "margin": xp.transpose(absolute_f - rho),
    }
