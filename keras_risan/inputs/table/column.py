"""The base class of the column types."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd

from keras_risan.inputs.table.profile import ColumnProfile
from keras_risan.utils.types import Array, Json, Namespace, Tensor

UNKNOWN_CATEGORY = -1


class FormatEvidence(NamedTuple):
    """What a column's cells show about the convention in which a file is written.

    Attributes:
        stored_format: A description of the training convention.
        remedy: What to do if the file has another.
        stored_count: Cells that make sense only in the training convention.
        other_count: Cells that make sense only in another convention.
        ambiguous_count: Cells that would be misread if the file had another convention.
    """

    stored_format: str
    remedy: str
    stored_count: int
    other_count: int
    ambiguous_count: int


@dataclass(frozen=True)
class Column:
    """How one column of a table is read. A subclass's dataclass fields are its stored format.

    A feature column encodes each cell, independently of every other, to `width` float32 slots.
    NaN means missing and infinity means unparsable.
    """

    name: str

    kind: ClassVar[str]  # The stored name of the type.
    title: ClassVar[str]  # The heading under which a run lists these columns.
    options: ClassVar[tuple[str, ...]] = ()  # The values of `columns={name: ...}` that select it.
    is_feature: ClassVar[bool] = True
    is_categorical: ClassVar[bool] = False
    periods: ClassVar[tuple[float, ...]] = ()  # Cycle lengths, in the encoded unit.
    serving_dtype: ClassVar[str] = "string"  # In the SavedModel's default signature.

    @property
    def width(self) -> int:
        return int(self.is_feature)

    @property
    def is_time(self) -> bool:
        """Whether new data is expected above the training range."""
        return False

    @classmethod
    def infer(cls, profile: ColumnProfile) -> "Column | None":
        """Return the fitted column if `profile` is of this type, or None to try the next type."""
        return None

    @classmethod
    def fit(cls, profile: ColumnProfile, option: str = "") -> "Column":
        """Return the column fitted as this type. `option` is one of `options`, or ""."""
        return cls(profile.name)

    def refit(self, cells: pd.Series) -> Self:
        """Return the same type and format, with the vocabulary and statistics of `cells` only."""
        return self

    def encode(self, cells: pd.Series) -> Array:
        """Return an array of shape (rows,) or (rows, width)."""
        raise NotImplementedError

    def encode_with_evidence(self, cells: pd.Series) -> tuple[Array, FormatEvidence | None]:
        """Return `encode(cells)` and, if the type has several conventions, the evidence for each."""
        return self.encode(cells), None

    @classmethod
    def encode_tensors(cls, ops: Namespace, columns: Sequence[Self], cells: Tensor) -> Tensor:
        """Return `encode` of all the columns of this type, side by side, as a TensorFlow graph.

        Args:
            ops: The module `keras_risan.export.column_ops`.
            columns: The schema's columns of this type.
            cells: A (rows, columns) tensor of strings or of `serving_dtype`.
        """
        raise NotImplementedError

    def format_value(self, slots: Any) -> str:
        """Return the text to display for one row's slots, given as a scalar or an array."""
        raise NotImplementedError

    def get_sample_value(self) -> str | float:
        """Return a valid value of `serving_dtype` for the sample request."""
        return ""

    def describe_format(self) -> list[str]:
        """Return notes for the user on how the cells are read."""
        return []

    def to_json(self) -> Json:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        lists = {key: list(value) for key, value in values.items() if isinstance(value, tuple)}
        return {"kind": self.kind} | values | lists

    @classmethod
    def from_json(cls, record: Json) -> Self:
        values = {key: value for key, value in record.items() if key != "kind"}
        tuples: Json = {
            key: tuple(value) for key, value in values.items() if isinstance(value, list)
        }
        return cls(**(values | tuples))
