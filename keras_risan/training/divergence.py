"""Detection of a training run that has diverged, with or without NaN."""

import math
from collections.abc import Sequence

from keras_risan.utils.types import Json

_STANDARD_ERRORS = 6
_REGRESSION_LOSS_RATIO = 10


def has_diverged(
    logs: Json, history: Sequence[Json], chance_accuracy: float | None, row_count: int
) -> bool:
    """Return whether the epoch with `logs` lost most of what the epochs in `history` had learned.

    Args:
        logs: The training metrics of the latest epoch.
        history: The logs of the earlier epochs.
        chance_accuracy: The frequency of the majority class; None for regression.
        row_count: The number of training rows, which sets the sampling error of the accuracy.
    """
    if not all(map(math.isfinite, logs.values())):
        return True
    if not history:
        return False
    if chance_accuracy is None:
        return bool(logs["loss"] > _REGRESSION_LOSS_RATIO * history[0]["loss"])
    best = max(epoch["accuracy"] for epoch in history)
    noise = _STANDARD_ERRORS * math.sqrt(0.25 / row_count)
    return bool(best - logs["accuracy"] > max((best - chance_accuracy) / 2, noise))


def count_divergences(history: Sequence[Json]) -> int:
    return sum("diverged" in epoch for epoch in history)
