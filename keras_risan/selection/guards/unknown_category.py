"""The guard against categories that training never saw."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar, Self

import numpy as np

from keras_risan.selection.array_ops import cast_tensor, make_constant
from keras_risan.selection.guards.base import (
    MAX_OUTPUT_SHIFT,
    GuardInputs,
    GuardResult,
    ValueLayout,
)
from keras_risan.selection.scores import UNKNOWN_CATEGORY_REASON
from keras_risan.utils.types import Array, Json, Namespace

# Calibration covers unseen values once the held-out rows have this many. A stray typo does not.
_MIN_UNSEEN_COUNT = 2
_MIN_UNSEEN_SHARE = 0.002
_ROWS_PER_CATEGORY = 64
_MAX_ROWS_PER_COLUMN = 2_048
_UNKNOWN_CODE = -1


def count_unseen_values(codes: Array, groups: Array, is_training: Array, is_held_out: Array) -> int:
    """Return how many held-out rows have a category that no training row of another group has."""
    is_known = np.isfinite(codes) & (codes != _UNKNOWN_CODE)
    indices = np.where(is_known, codes, 0).astype(int)
    # A category is confined to one group if its smallest and largest training group are equal.
    first = np.full(indices.max() + 1, np.inf)
    last = np.full(indices.max() + 1, -np.inf)
    is_source = is_known & is_training
    np.minimum.at(first, indices[is_source], groups[is_source])
    np.maximum.at(last, indices[is_source], groups[is_source])
    is_seen = (first[indices] < groups) | (last[indices] > groups)
    return int((is_held_out & ((is_known & ~is_seen) | (codes == _UNKNOWN_CODE))).sum())


def measure_output_shift(
    compute_outputs: Callable[[Array], Array],
    x: Array,
    outputs: Array,
    slot_index: int,
    categories: Array,
) -> float:
    """Return the largest mean change of `outputs` from setting `slot_index` to one category.

    The change is the total variation distance, for probabilities.
    """
    rng = np.random.default_rng(slot_index)
    row_count = min(_ROWS_PER_CATEGORY * len(categories), _MAX_ROWS_PER_COLUMN)
    row_indices = rng.integers(len(x), size=row_count)
    category_indices = np.arange(row_count) % len(categories)
    modified = x[row_indices]
    modified[:, slot_index] = categories[category_indices]
    shifts = np.abs(compute_outputs(modified) - outputs[row_indices]).sum(axis=1) / 2
    return float((np.bincount(category_indices, shifts) / np.bincount(category_indices)).max())


@dataclass(frozen=True)
class UnknownCategoryGuard:
    """Rejects rows with an unknown category in a guarded column.

    A column is exempt if held-out rows also had unseen values in it, since calibration then
    accounts for them, or if the predictor's output does not depend on it.

    Attributes:
        value_indices: The guarded columns, as indices into `GuardInputs.values`.
    """

    kind: ClassVar[str] = "unknown_category"
    reason: ClassVar[int] = UNKNOWN_CATEGORY_REASON

    value_indices: Sequence[int]

    @classmethod
    def fit(
        cls,
        x: Array,
        layout: ValueLayout,
        groups: Array,
        is_training: Array,
        is_held_out: Array,
        compute_outputs: Callable[[Array], Array],
    ) -> Self | None:
        """Return the guard, or None if every column is exempt.

        `is_training` and `is_held_out` are row masks, which overlap for cross-fitted predictors.
        `compute_outputs` maps encoded rows to calibrated probabilities or standardized predictions.
        """
        min_count = max(_MIN_UNSEEN_COUNT, _MIN_UNSEEN_SHARE * is_held_out.sum())
        candidates = [
            index
            for index in layout.find_indices("category")
            if count_unseen_values(
                x[:, layout.slot_indices[index]], groups, is_training, is_held_out
            )
            < min_count
        ]
        if not candidates:
            return None
        order = np.random.default_rng(0).permutation(np.flatnonzero(is_held_out))
        sample = x[order[:_MAX_ROWS_PER_COLUMN]]
        outputs = compute_outputs(sample)
        guarded = []
        for index in candidates:
            slot_index = layout.slot_indices[index]
            codes = x[is_training, slot_index]
            categories = np.union1d(codes[np.isfinite(codes)], [_UNKNOWN_CODE])
            shift = measure_output_shift(compute_outputs, sample, outputs, slot_index, categories)
            if not shift <= MAX_OUTPUT_SHIFT:  # NaN counts as dependence.
                guarded.append(index)
        return cls(guarded) if guarded else None

    def check_rows(self, inputs: GuardInputs, xp: Namespace = np) -> GuardResult:
        indices = make_constant(xp, self.value_indices, "int32")
        is_unknown = xp.take(inputs.is_unknown, indices, axis=1)
        first = xp.argmax(cast_tensor(xp, is_unknown, "int32"), axis=1)
        return GuardResult(xp.any(is_unknown, axis=1), xp.take(indices, first))

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cls(**record)
