"""The adapter for tables: named columns to one float32 matrix."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_risan.inputs.table.column import FormatEvidence
from keras_risan.inputs.table.names import match_columns
from keras_risan.utils.errors import RisanError, format_names
from keras_risan.utils.types import Array

if TYPE_CHECKING:
    from keras_risan.inputs.schema import InputSchema

_MIN_EVIDENCE_COUNT = 3
_MIN_EVIDENCE_SHARE = 0.05
_TRANSPOSE_BLOCK_ROWS = 4096


def _require_stored_formats(evidence: Mapping[str, FormatEvidence], row_count: int) -> None:
    """Raise if a column, or the whole table, is in a convention that would be misread.

    A few mistyped cells affect only their own rows.
    """
    by_format = defaultdict(list)
    for name, item in evidence.items():
        by_format[item.stored_format].append(name)
    for names in [[name] for name in evidence] + list(by_format.values()):
        items = [evidence[name] for name in names]
        other_count = sum(item.other_count for item in items)
        if (
            other_count >= max(_MIN_EVIDENCE_COUNT, _MIN_EVIDENCE_SHARE * row_count)
            and other_count > sum(item.stored_count for item in items)
            and (ambiguous := [name for name in names if evidence[name].ambiguous_count])
        ):
            raise RisanError(
                f"The column {format_names(ambiguous)} was trained with {items[0].stored_format}, "
                f"but {other_count:,} cells of this data follow another convention, so its values "
                f"would be misread. {items[0].remedy}"
            )


def select_feature_cells(schema: "InputSchema", frame: pd.DataFrame) -> list[pd.Series]:
    """Return the cells of each feature column. Columns are matched by name, and extras ignored."""
    is_headerless = str(schema.target).startswith("column_") and list(frame.columns) == [
        f"column_{index + 1}" for index in range(len(schema.columns))
    ]
    if is_headerless:  # The target's column is absent, so the generated names have shifted.
        frame = frame.set_axis([column.name for column in schema.columns], axis=1)
    matches = match_columns([column.name for column in schema.columns], frame.columns)
    if absent := [column.name for column in schema.features if matches[column.name] is None]:
        raise RisanError(
            f"The data lacks the columns {format_names(absent)}. Add them, with empty cells where "
            "the values are unknown."
        )
    names = [matches[column.name] for column in schema.features]
    if repeated := set(frame.columns[frame.columns.duplicated()]).intersection(names):
        raise RisanError(f"The column {format_names(repeated)} occurs twice. Remove one.")
    return [frame[name] for name in names]


class TableAdapter:
    """Encodes a DataFrame by column name, or an array by the position of every training column."""

    serving_format = "columns"
    has_columns = True

    def convert_to_frame(self, schema: "InputSchema", data: Any) -> pd.DataFrame:
        names = [column.name for column in schema.columns]
        if np.shape(data)[1:] != (len(names),):
            raise RisanError(
                f"Expected a table with the columns {format_names(names)}. "
                f"Received: an array of shape {np.shape(data)}."
            )
        return pd.DataFrame(data, columns=names)

    def encode(self, schema: "InputSchema", data: Any) -> Array:
        if isinstance(data, Mapping):
            data = pd.DataFrame(data)
        frame = data if isinstance(data, pd.DataFrame) else self.convert_to_frame(schema, data)
        columns = zip(
            schema.features, schema.feature_slices, select_feature_cells(schema, frame), strict=True
        )
        transposed = np.empty((sum(c.width for c in schema.features), len(frame)), "float32")
        evidence = {}
        with np.errstate(over="ignore"):
            for column, slots, cells in columns:
                values, column_evidence = column.encode_with_evidence(cells)
                transposed[slots] = values.T
                if column_evidence:
                    evidence[column.name] = column_evidence
        _require_stored_formats(evidence, len(frame))
        x = np.empty(transposed.shape[::-1], "float32")
        for start in range(0, len(x), _TRANSPOSE_BLOCK_ROWS):  # Each block stays in the cache.
            rows = slice(start, start + _TRANSPOSE_BLOCK_ROWS)
            x[rows] = transposed[:, rows].T
        return x
