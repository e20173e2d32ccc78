"""The validation losses that select the best epoch and detect a plateau."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from keras_risan.models.base import AbstainingModel
from keras_risan.models.risan import RISAN
from keras_risan.utils.types import Array

_INVERSE_TEMPERATURES = 2.0 ** np.arange(-2, 4.5, 0.25)


def _compute_calibrated_log_losses(logits: Array, y: Array) -> Array:
    """Return the log losses at the best temperature, which ignores overconfidence."""
    logits = logits - logits.mean(axis=1, keepdims=True)
    gaps = ((logits - logits.max(axis=1, keepdims=True)) / (logits.std() or 1.0)).T.copy()
    true_gaps = gaps[y, np.arange(len(y))]
    candidates = (
        np.log(np.exp(scale * gaps).sum(axis=0)) - scale * true_gaps
        for scale in _INVERSE_TEMPERATURES
    )
    return np.asarray(min(candidates, key=np.mean))


def compute_row_losses(outputs: Mapping[str, Array], y: Array) -> Array:
    """Return each row's squared error, or its calibrated log loss under the better head."""
    if outputs["logits"].shape[1] == 1:
        return np.asarray(np.square(outputs["logits"][:, 0] - y))
    heads = [outputs[name] for name in ("logits", "auxiliary") if name in outputs]
    with np.errstate(all="ignore"):  # A diverged model's NaN is reported by the trainer.
        return min((_compute_calibrated_log_losses(logits, y) for logits in heads), key=np.mean)


def compute_plateau_loss(model: AbstainingModel, outputs: Mapping[str, Array], y: Array) -> float:
    """Return the loss that RISAN's schedule monitors: its own without the auxiliary term."""
    heads = {name: ops.convert_to_tensor(values) for name, values in outputs.items()}
    labels = ops.convert_to_tensor(y)
    if isinstance(model, RISAN):
        return float(ops.mean(model.compute_double_sigmoid_loss(labels, heads)))
    return float(model.objective(labels, heads, ops.ones(len(y)), False))
