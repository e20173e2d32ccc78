"""The guard protocol, and the view of an encoded batch that guards read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from keras_risan.selection.array_ops import cast_tensor, make_constant
from keras_risan.selection.scores import Scores
from keras_risan.utils.types import Json, Namespace, Tensor

# The answer depends on a column if changing it shifts the output by more than this on average.
MAX_OUTPUT_SHIFT = 0.04


class GuardInputs(NamedTuple):
    """A batch as guards see it.

    Attributes:
        values: (rows, values) float32, without text slots. An unknown category is NaN.
        is_unknown: (rows, values), True at an unknown category; None without categories.
        scores: The predictor's outputs, or None while guards on `values` are fitted.
        encoded: The whole encoded batch.
    """

    values: Tensor
    is_unknown: Tensor = None
    scores: Scores | None = None
    encoded: Tensor = None


class GuardResult(NamedTuple):
    """Per row: whether it is rejected, and the cause (-1 or None if there is none).

    The cause is an index either into `GuardInputs.values` or into the feature columns.
    """

    is_rejected: Tensor
    value_index: Tensor = None
    column_index: Tensor = None


class Guard(Protocol):
    """A fitted check that rejects rows for one reason."""

    kind: ClassVar[str]  # The key in the guard registry.
    reason: ClassVar[int]  # An index into `REASONS`.

    def check_rows(self, inputs: GuardInputs, xp: Namespace = np) -> GuardResult | None:
        """Return the result per row, or None if `inputs` lacks what the guard reads."""

    def to_json(self) -> Json: ...

    @classmethod
    def from_json(cls, record: Json) -> Self: ...


@dataclass(frozen=True)
class ValueLayout:
    """The columns of an encoded table that hold one value each. Empty for images and arrays.

    Attributes:
        kinds: "number", "category" or "date" for each value.
        slot_indices: The index of each value in the encoded row.
        column_indices: The index of each value's column among the feature columns.
        has_opaque_columns: Whether other feature columns exist (text, or another model's scores),
            whose slots guards ignore.
    """

    kinds: Sequence[str] = ()
    slot_indices: Sequence[int] = ()
    column_indices: Sequence[int] = ()
    has_opaque_columns: bool = False

    def find_indices(self, kind: str) -> list[int]:
        return [index for index, value_kind in enumerate(self.kinds) if value_kind == kind]

    def extract_inputs(
        self, x: Tensor, scores: Scores | None = None, xp: Namespace = np
    ) -> GuardInputs:
        """Return the guards' view of the encoded batch `x`."""
        values = cast_tensor(xp, x, "float32")
        if self.has_opaque_columns:
            values = xp.take(values, make_constant(xp, self.slot_indices, "int32"), axis=1)
        elif len(values.shape) != 2:
            values = xp.reshape(values, (xp.shape(values)[0], -1))
        if "category" not in self.kinds:
            return GuardInputs(values, None, scores, x)
        is_category = make_constant(xp, [kind == "category" for kind in self.kinds], "bool")
        is_unknown = is_category & (values < 0)
        return GuardInputs(xp.where(is_unknown, np.nan, values), is_unknown, scores, x)
