"""How raw input becomes a predictor's input. It is fitted once, stored, and never inferred again."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol, Self

import pandas as pd

from keras_risan.inputs.array import ArrayAdapter, ImageAdapter
from keras_risan.inputs.scores import ScoresAdapter, infer_score_columns
from keras_risan.inputs.table.adapter import TableAdapter, select_feature_cells
from keras_risan.inputs.table.categorical import CategoryColumn
from keras_risan.inputs.table.column import UNKNOWN_CATEGORY, Column
from keras_risan.inputs.table.names import find_column
from keras_risan.inputs.table.registry import load_column
from keras_risan.inputs.table.score import ScoreColumn
from keras_risan.utils.types import Array, Json, Namespace, Tensor

__all__ = ["ADAPTERS", "UNKNOWN_CATEGORY", "Column", "InputAdapter", "InputSchema"]


class InputAdapter(Protocol):
    """What differs between the kinds of input."""

    @property
    def has_columns(self) -> bool:
        """Whether the input is named columns, as opposed to one array."""

    @property
    def serving_format(self) -> str:
        """The key of the SavedModel's signatures in `export/endpoints.py`."""

    def encode(self, schema: "InputSchema", data: Any) -> Array: ...


ADAPTERS: dict[str, InputAdapter] = {
    "table": TableAdapter(),
    "image": ImageAdapter(),
    "array": ArrayAdapter(),
    "scores": ScoresAdapter(),
}


@dataclass(frozen=True)
class InputSchema:
    """What a predictor takes.

    Attributes:
        kind: A key of `ADAPTERS`.
        shape: Of one encoded input. With columns, it is derived from their widths.
        dtype: Of the raw input.
        columns: Every column of the training table but the target, in the file's order.
        target: The name of the label column.
        id_column: The column that `predict` copies to its output.
        path_column: The column of file names, when images were listed in a table.
        group_column: The column whose equal values mark rows that belong together.
        resize: Whether images of other sizes are resized.
        max_pixel_value: The value of a white pixel, or 0 if the scale is unknown.
    """

    kind: str
    shape: tuple[Any, ...] = ()
    dtype: str = "float32"
    columns: Sequence[Column] = ()
    target: str | None = None
    id_column: str | None = None
    path_column: str | None = None
    group_column: str | None = None
    resize: bool = False
    max_pixel_value: float = 0.0

    def __post_init__(self) -> None:
        has_width = self.adapter.has_columns and self.columns
        shape = (sum(column.width for column in self.columns),) if has_width else self.shape
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "columns", tuple(self.columns))

    @classmethod
    def from_arrays(
        cls, shape: Sequence[int | None], dtype: str, low: float = 0, high: float = 0
    ) -> Self:
        """Return the schema of arrays of this row shape, whose values run from `low` to `high`."""
        dtype = "uint8" if dtype == "uint8" else "float32"
        if len(shape) != 3:
            return cls("array", tuple(shape), dtype)
        has_byte_scale = dtype == "uint8" or (low >= 0 and 32 < high <= 255)
        max_pixel_value = 255.0 if has_byte_scale else float(0 <= low < high <= 1)
        return cls("image", tuple(shape), dtype, max_pixel_value=max_pixel_value)

    @classmethod
    def from_score_columns(
        cls,
        frame: pd.DataFrame,
        classes: Sequence[Any],
        score_columns: Sequence[str] | None = None,
        positive: Any = None,
        subgroup_columns: Sequence[str] = (),
        target: str | None = None,
        id_column: str | None = None,
        group_column: str | None = None,
    ) -> Self:
        """Return the schema of a table of another model's probabilities or logits.

        The scores come first in the encoded matrix, and then one category per subgroup column.
        See `infer_score_columns` for how columns are matched to `classes`.
        """
        frame = frame.rename(columns=str)
        subgroups = [find_column(name, frame.columns) for name in subgroup_columns]
        others = frame.columns.intersection([target, id_column, group_column, *subgroups])
        scores = infer_score_columns(frame.drop(columns=others), classes, score_columns, positive)
        columns = [*scores, *(CategoryColumn(name).refit(frame[name]) for name in subgroups)]
        return cls("scores", (), "float32", columns, target, id_column, group_column=group_column)

    @property
    def adapter(self) -> InputAdapter:
        return ADAPTERS[self.kind]

    @property
    def accepts_image_files(self) -> bool:
        return bool(self.max_pixel_value) and self.shape[2] in (1, 3) and None not in self.shape

    @cached_property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.is_feature]

    @cached_property
    def feature_slices(self) -> list[slice]:
        """The slots of each feature column in the encoded matrix."""
        bounds = accumulate((column.width for column in self.features), initial=0)
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    def encode(self, data: Any) -> Array:
        """Return the predictor's input for a DataFrame or an array of raw inputs.

        Each row's result is independent of every other row.

        Raises:
            RisanError: If a column is absent, the shape is wrong, or a whole column is written in
                a convention that would be misread.
        """
        return self.adapter.encode(self, data)

    def refit(self, frame: pd.DataFrame) -> Self:
        """Return the same types and formats, with the vocabularies and statistics of `frame`."""
        if not self.features:
            return self
        cells = iter(select_feature_cells(self, frame))
        columns = [c.refit(next(cells)) if c.is_feature else c for c in self.columns]
        return replace(self, columns=columns)

    def get_logits(self, x: Tensor, xp: Namespace) -> Tensor:
        """Return the (rows, classes) logits in an encoded batch of the scores kind."""
        indices = [c.class_index for c in self.features if isinstance(c, ScoreColumn)]
        logits = x[:, : len(indices)]
        if len(indices) > 1:
            return logits
        half = logits / 2 if indices[0] else -logits / 2
        return xp.concatenate([-half, half], axis=1)

    def to_json(self) -> Json:
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        return record | {"shape": list(self.shape), "columns": [c.to_json() for c in self.columns]}

    @classmethod
    def from_json(cls, record: Json) -> Self:
        columns: Json = {"columns": [load_column(column) for column in record["columns"]]}
        return cls(**(record | columns))
