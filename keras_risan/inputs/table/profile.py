"""Lazily computed statistics of a training column, which the column types share in inference."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from keras_risan.inputs.table.cells import count_values, to_arrow
from keras_risan.inputs.table.names import split_words
from keras_risan.inputs.table.number_parsing import parse_numbers_inferring_separator
from keras_risan.utils.types import Array

LOW_CARDINALITY = 20
_SAMPLE_SIZE = 2_000


@dataclass(frozen=True)
class ColumnProfile:
    """A training column without labels.

    Attributes:
        name: The name in the header.
        cells: The column's cells.
        decimal_separator: The table's default.
        is_first: Whether it is the table's first column.
        has_header: Whether other columns have names, so that `column_1` means an empty name.
    """

    name: str
    cells: pd.Series
    decimal_separator: str = "."
    is_first: bool = False
    has_header: bool = True

    @cached_property
    def words(self) -> list[str]:
        """The lowercase words of the name."""
        return split_words(self.name)

    @cached_property
    def sample(self) -> pd.Series:
        """At most 2,000 evenly spaced cells."""
        step = 1 + len(self.cells) // _SAMPLE_SIZE
        return self.cells.iloc[::step] if step > 1 else self.cells

    @cached_property
    def parsed_numbers(self) -> tuple[Array, str]:
        """Every cell as a number, and the decimal separator used."""
        return parse_numbers_inferring_separator(self.cells, self.decimal_separator)

    @cached_property
    def sample_numbers(self) -> Array:
        if self.sample is self.cells:
            return self.parsed_numbers[0]
        return parse_numbers_inferring_separator(self.sample, self.decimal_separator)[0]

    @cached_property
    def sample_texts(self) -> list[str]:
        """The sampled cells that are not missing, as written."""
        return list(to_arrow(self.sample).filter(~np.isnan(self.sample_numbers)).to_pylist())

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least 90% of the cells that are not missing are numbers."""
        numbers = self.sample_numbers
        numbers = self.parsed_numbers[0] if np.isnan(numbers).all() else numbers
        return bool(np.isfinite(numbers).sum() >= 0.9 * (~np.isnan(numbers)).sum())

    @cached_property
    def value_counts(self) -> dict[str, int]:
        """The count of each normalized value, most frequent first."""
        return count_values(self.cells)

    @cached_property
    def present_count(self) -> int:
        if self.is_numeric:
            return int((~np.isnan(self.parsed_numbers[0])).sum())
        return sum(self.value_counts.values())

    @cached_property
    def distinct_count(self) -> int:
        if self.is_numeric:
            numbers = self.parsed_numbers[0]
            return len(np.unique(numbers[~np.isnan(numbers)]))
        return len(self.value_counts)
