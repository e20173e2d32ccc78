"""Out-of-fold outputs of a model whose members are vectorized into one network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_risan.models.base import AbstainingModel
from keras_risan.selection.scores import Scores
from keras_risan.utils.batching import concatenate_outputs, iterate_chunks
from keras_risan.utils.types import Array


def _compute_outputs(model: AbstainingModel, x: Any, indices: Array) -> dict[str, Array]:
    return concatenate_outputs(
        [model.compute_outputs(chunk) for _, chunk in iterate_chunks(x, indices)]
    )


def compute_member_outputs(
    model: AbstainingModel, x: Any, member_indices: Sequence[Array]
) -> dict[str, Array]:
    """Return each member's outputs for its own rows, concatenated in member order."""
    if not model.members:
        return _compute_outputs(model, x, member_indices[0])
    length = max(map(len, member_indices))
    padded = np.stack([np.resize(indices, length) for indices in member_indices], axis=1)
    return {
        name: np.concatenate(
            [values[: len(indices), member] for member, indices in enumerate(member_indices)]
        )
        for name, values in _compute_outputs(model, x, padded).items()
    }


def compute_member_scores(
    model: AbstainingModel, x: Any, member_indices: Sequence[Array]
) -> Scores:
    return Scores.from_outputs(compute_member_outputs(model, x, member_indices))


def compute_in_sample_scores(
    model: AbstainingModel, x: Any, validation_indices: Sequence[Array]
) -> tuple[Scores, Scores]:
    """Score every validation row by a member that trained on it, and by the ensemble mean."""
    indices = np.concatenate(validation_indices)
    next_folds = [*validation_indices[1:], validation_indices[0]]
    order = np.roll(np.arange(len(indices)), len(validation_indices[0]))
    mean = Scores.from_outputs(_compute_outputs(model, x, indices))
    return compute_member_scores(model, x, next_folds)[order], mean
