"""Partitions of the rows by one column, for subgroup metrics and per-subgroup guarantees."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from keras_risan.selection.array_ops import cast_tensor, make_constant
from keras_risan.selection.guards.base import GuardInputs
from keras_risan.utils.types import Array, Json, Namespace, Tensor

MISSING_LABEL = "(missing)"
OTHER_LABEL = "(other)"
_MAX_CATEGORIES = 100
_MAX_DISCRETE_VALUES = 20


@dataclass(frozen=True)
class Subgrouping:
    """The subgroups of one column: its categories, its few distinct values, or its quartiles.

    Attributes:
        name: The column's name.
        value_index: The column's index in `GuardInputs.values`.
        edges: A value's code is the number of edges at or below it.
        labels: The label of each code. The last two are for the pooled rare or unknown
            categories, and for missing values.
    """

    name: str
    value_index: int
    edges: Sequence[float]
    labels: Sequence[str]

    @classmethod
    def fit(
        cls,
        name: str,
        value_index: int,
        is_category: bool,
        values: Array,
        format_value: Callable[[float], str],
    ) -> Self | None:
        """Return the subgrouping of the training `values`, or None if none is present."""
        present = values[np.isfinite(values)]
        distinct = np.unique(present).astype(float)
        if not len(distinct):
            return None
        if is_category:
            count = min(int(distinct[-1]) + 1, _MAX_CATEGORIES)
            edges, labels = np.arange(count) + 0.5, [format_value(code) for code in range(count)]
        elif len(distinct) <= _MAX_DISCRETE_VALUES:
            edges, labels = (distinct[1:] + distinct[:-1]) / 2, [*map(format_value, distinct)]
        else:
            quartiles = np.quantile(present, [0.25, 0.5, 0.75], method="higher")
            edges = np.unique(np.maximum(quartiles, distinct[1]))
            names = [format_value(edge) for edge in edges]
            inner = [f"{low} to under {high}" for low, high in pairwise(names)]
            labels = [f"under {names[0]}", *inner, f"{names[-1]} or more"]
        return cls(name, value_index, edges.tolist(), [*labels, OTHER_LABEL, MISSING_LABEL])

    @property
    def other_code(self) -> int:
        return len(self.labels) - 2

    def compute_codes(self, inputs: GuardInputs, xp: Namespace = np) -> Tensor:
        """Return the uint8 subgroup code of each row."""
        values = inputs.values[:, self.value_index]
        is_missing = xp.isnan(values)
        edges = make_constant(xp, self.edges)
        codes = xp.searchsorted(edges, xp.where(is_missing, 0.0, values), side="right")
        codes = xp.where(is_missing, self.other_code + 1, codes)
        if inputs.is_unknown is not None:
            codes = xp.where(inputs.is_unknown[:, self.value_index], self.other_code, codes)
        return cast_tensor(xp, codes, "uint8")

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cls(**record)
