"""The guards against values that are unparsable, absent, or far outside the training range."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar, Self

import numpy as np

from keras_risan.selection.array_ops import INFINITY_SENTINEL, make_constant
from keras_risan.selection.guards.base import GuardInputs, GuardResult, ValueLayout
from keras_risan.selection.scores import INVALID_INPUT, NO_COLUMN
from keras_risan.utils.types import Array, Json, Namespace

_RANGE_TOLERANCE = 5.0
_PIXEL_RANGE_TOLERANCE = 0.5
# A row with most of at least this many values slightly out of range is on a wrong scale.
_MIN_SCALE_CHECK_WIDTH = 6
_SCALE_TOLERANCE = 0.1
_MIN_LOWEST_VALUE_COUNT = 5


def _select_floor(values: Array, minimum: float) -> float:
    """Return the bound that catches placeholders such as 0 and -999 in a wide, unsigned column."""
    if minimum < 0:
        return -INFINITY_SENTINEL
    # Many distinct values near the minimum show that the column ends well above zero.
    lowest = values[values <= 2 * minimum][:1000] if minimum else ()
    return minimum / 10 if len(np.unique(lowest)) >= _MIN_LOWEST_VALUE_COUNT else -1.0


@dataclass(frozen=True)
class InputRangeGuard:
    """Rejects rows with infinite values, too few values, or values far outside the training range.

    Attributes:
        low: The training minimum: per value for vectors, otherwise one for all values.
        high: The training maximum, likewise.
        range_tolerance: How far a value may lie outside the range, in multiples of its width.
        min_present_count: How many of a row's values must be present. None allows no NaN.
        min_contrast: The minimum difference between an image's extreme values. It rejects blank
            images, and images scaled to [0, 1] where [0, 255] is expected.
        unbounded_indices: The values that have no upper limit, such as dates.
        floors: Per value, the largest that is rejected as a placeholder; empty for none.
    """

    kind: ClassVar[str] = "input_range"
    reason: ClassVar[int] = INVALID_INPUT

    low: Sequence[float] = (-INFINITY_SENTINEL,)
    high: Sequence[float] = (INFINITY_SENTINEL,)
    range_tolerance: float = 0.0
    min_present_count: int | None = None
    min_contrast: float = 0.0
    unbounded_indices: Sequence[int] = ()
    floors: Sequence[float] = ()

    @classmethod
    def fit(cls, x: Array, layout: ValueLayout) -> Self:
        """Return the guard for the encoded training rows `x`."""
        values = layout.extract_inputs(x).values
        is_finite = np.isfinite(values)
        if not is_finite.all():
            values = np.where(is_finite, values, np.nan)
        axis = 0 if x.ndim == 2 else None
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All-NaN slices.
            minimum, maximum = np.nanmin(values, axis), np.nanmax(values, axis)
        low = np.atleast_1d(np.nan_to_num(minimum, nan=-INFINITY_SENTINEL)).tolist()
        high = np.atleast_1d(np.nan_to_num(maximum, nan=INFINITY_SENTINEL)).tolist()
        if x.ndim == 4:
            low_contrast = np.nanquantile(np.ptp(values, axis=1), 0.01)
            min_contrast = float(min(0.02 * (high[0] - low[0]), low_contrast / 2))
            return cls(low, high, _PIXEL_RANGE_TOLERANCE, None, min_contrast)
        min_present_count = None
        if layout.has_opaque_columns:  # These alone may support an answer.
            min_present_count = 0
        elif layout.kinds or (x.ndim == 2 and not is_finite.all()):
            min_present_count = max(1, (int(is_finite.sum(axis=1).min()) + 1) // 2)
        dates = layout.find_indices("date")
        floors = [
            -INFINITY_SENTINEL if index in dates else _select_floor(values[:, index], minimum)
            for index, minimum in enumerate(low if x.ndim == 2 else ())
        ]
        return cls(low, high, _RANGE_TOLERANCE, min_present_count, 0.0, dates, floors)

    def check_rows(self, inputs: GuardInputs, xp: Namespace = np) -> GuardResult:
        values, width = inputs.values, len(self.low)
        is_missing = xp.isnan(values)
        if self.min_present_count is None:
            is_rejected = xp.any(is_missing, axis=1)
        else:
            present_count = xp.count_nonzero(xp.logical_not(is_missing), axis=1)
            is_rejected = present_count < self.min_present_count

        minimum = maximum = values
        if width == 1:  # One range for all values, so each row's extremes decide.
            minimum = xp.min(values, axis=1, keepdims=True)
            maximum = xp.max(values, axis=1, keepdims=True)
        if self.min_contrast:
            is_rejected = is_rejected | ((maximum - minimum)[:, 0] < self.min_contrast)

        spans = np.subtract(self.high, self.low)
        # A constant column gives no scale of its own.
        spans = np.where(spans > 0, spans, max(spans.max(), 1.0))
        high = np.array(self.high)
        high[list(self.unbounded_indices)] = INFINITY_SENTINEL
        excess = xp.maximum(
            make_constant(xp, self.low) - minimum, maximum - make_constant(xp, high)
        ) / make_constant(xp, spans)
        if width >= _MIN_SCALE_CHECK_WIDTH:
            outlier_count = xp.count_nonzero(excess > _SCALE_TOLERANCE, axis=1)
            is_rejected = is_rejected | (outlier_count > width // 2)
        is_outside = excess > self.range_tolerance
        if self.floors:
            is_outside = is_outside | (minimum <= make_constant(xp, self.floors))
        any_outside = xp.any(is_outside, axis=1)
        value_index = xp.argmax(xp.where(is_outside, excess, 0.0), axis=1)
        return GuardResult(is_rejected | any_outside, xp.where(any_outside, value_index, NO_COLUMN))

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cls(**record)


@dataclass(frozen=True)
class EmptyRowGuard:
    """Rejects rows in which every column is missing, for tables with text columns."""

    kind: ClassVar[str] = "empty_row"
    reason: ClassVar[int] = INVALID_INPUT

    def check_rows(self, inputs: GuardInputs, xp: Namespace = np) -> GuardResult:
        return GuardResult(xp.all(xp.isnan(inputs.encoded), axis=1))

    def to_json(self) -> Json:
        return {}

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cls()
