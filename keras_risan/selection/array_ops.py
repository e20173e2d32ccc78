"""Array functions that run in NumPy and are traced with `keras.ops`, selected by `xp`."""

from typing import Any

import numpy as np

from keras_risan.utils.types import Namespace, Tensor

INFINITY_SENTINEL = 1e30  # Strict JSON cannot represent infinity.


def make_constant(xp: Namespace, values: Any, dtype: str = "float32") -> Tensor:
    return xp.array(np.asarray(values, dtype))


def cast_tensor(xp: Namespace, values: Tensor, dtype: str) -> Tensor:
    return np.asarray(values, dtype) if xp is np else xp.cast(values, dtype)


def compute_sigmoid(xp: Namespace, values: Tensor) -> Tensor:
    return 1 / (1 + xp.exp(-xp.clip(values, -80.0, 80.0)))


def compute_log_sum_exp(xp: Namespace, values: Tensor) -> Tensor:
    maximum = xp.max(values, axis=1, keepdims=True)
    return maximum + xp.log(xp.sum(xp.exp(values - maximum), axis=1, keepdims=True))


def make_one_hot_mask(xp: Namespace, indices: Tensor, width: int) -> Tensor:
    return xp.equal(xp.expand_dims(indices, 1), xp.arange(width))


def compute_top_class(xp: Namespace, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the argmax, its softmax log-odds, and the softmax over the remaining classes."""
    guess = xp.argmax(logits, axis=1)
    other_logits = xp.where(
        make_one_hot_mask(xp, guess, logits.shape[1]), -INFINITY_SENTINEL, logits
    )
    log_total = compute_log_sum_exp(xp, other_logits)
    return guess, xp.max(logits, axis=1) - log_total[:, 0], xp.exp(other_logits - log_total)
