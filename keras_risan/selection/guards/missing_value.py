"""The guard against missing values in columns that were filled in training."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar, Self

import numpy as np

from keras_risan.selection.array_ops import make_constant
from keras_risan.selection.guards.base import MAX_OUTPUT_SHIFT, GuardInputs, GuardResult
from keras_risan.selection.scores import OUT_OF_DISTRIBUTION
from keras_risan.utils.batching import compute_batch_size, iterate_slices
from keras_risan.utils.types import Array, Json, Namespace

# Training covers a column's missing values once this share of the rows, within the counts, has one.
_MIN_MISSING_SHARE, _MIN_MISSING_COUNTS = 0.01, (2, 20)
_MAX_REJECTION_RATE = 0.005
_MAX_COLUMN_SETS = 64  # Bounds the number of predictions on a wide table.
_BATCH_VALUES = 2**22


def _measure_shifts(
    compute_outputs: Callable[[Array], Array], sample: Array, masks: Array
) -> Array:
    """Return, per row of `masks`, the mean total variation distance from blanking those slots."""
    outputs, shifts = compute_outputs(sample), []
    for part in iterate_slices(len(masks), compute_batch_size(sample.shape, _BATCH_VALUES)):
        blanked = np.where(masks[part, None], np.nan, sample).reshape(-1, sample.shape[1])
        changes = compute_outputs(blanked).reshape(-1, *outputs.shape) - outputs
        shifts.append(np.abs(changes).sum(axis=2).mean(axis=1) / 2)
    return np.nan_to_num(np.concatenate(shifts), nan=1.0)


@dataclass(frozen=True)
class MissingValueGuard:
    """Rejects rows whose answer depends on missing values of a kind that training did not have.

    The predictor imputes such a value, and is then as confident as if it had been observed.

    Attributes:
        column_indices: The guarded feature columns.
        slot_indices: The first slot of each in the encoded row.
        shifts: The mean change of the output if that column is missing.
        threshold: The largest sum of `shifts` over a row's missing values that is accepted.
    """

    kind: ClassVar[str] = "missing_value"
    reason: ClassVar[int] = OUT_OF_DISTRIBUTION

    column_indices: Sequence[int]
    slot_indices: Sequence[int]
    shifts: Sequence[float]
    threshold: float

    @classmethod
    def fit(
        cls,
        is_missing: Array,
        column_slices: Sequence[slice],
        sample: Array,
        compute_outputs: Callable[[Array], Array],
    ) -> Self | None:
        """Return the guard, or None if no column needs it.

        Args:
            is_missing: (rows, columns), for the training and validation rows.
            column_slices: The slots of each column.
            sample: The encoded rows on which the shifts are measured.
            compute_outputs: As for `UnknownCategoryGuard.fit`.
        """
        min_count = np.clip(_MIN_MISSING_SHARE * len(is_missing), *_MIN_MISSING_COUNTS)
        columns = np.flatnonzero(is_missing.sum(axis=0) < min_count)
        if not len(columns):
            return None
        # Columns that are blanked together each get the shift of their whole set.
        set_count = min(len(columns), _MAX_COLUMN_SETS)
        set_indices = np.arange(len(columns)) % set_count
        masks = np.zeros((set_count, sample.shape[1]), bool)
        for column, set_index in zip(columns.tolist(), set_indices, strict=True):
            masks[set_index, column_slices[column]] = True
        shifts = _measure_shifts(compute_outputs, sample, masks)[set_indices]
        # Multiples of a power of two add exactly, so NumPy and the SavedModel agree at a tie.
        shifts = np.round(shifts.clip(max=1) * 1024) / 1024
        columns, shifts = columns[shifts > 0], shifts[shifts > 0]
        if not len(columns):
            return None
        totals = is_missing[is_missing[:, columns].any(axis=1)][:, columns] @ shifts
        allowed_count = int(_MAX_REJECTION_RATE * len(is_missing))
        threshold = np.sort(totals)[::-1][allowed_count:].max(initial=MAX_OUTPUT_SHIFT)
        slots = [column_slices[column].start for column in columns]
        return cls(columns.tolist(), slots, shifts.tolist(), float(threshold))

    def check_rows(self, inputs: GuardInputs, xp: Namespace = np) -> GuardResult | None:
        if xp is np and not np.isnan(inputs.encoded).any():
            return None
        values = xp.take(inputs.encoded, make_constant(xp, self.slot_indices, "int32"), axis=1)
        shifts = xp.where(xp.isnan(values), make_constant(xp, self.shifts), 0.0)
        columns = make_constant(xp, self.column_indices, "int32")
        return GuardResult(
            xp.sum(shifts, axis=1) > self.threshold,
            column_index=xp.take(columns, xp.argmax(shifts, axis=1)),
        )

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cls(**record)
