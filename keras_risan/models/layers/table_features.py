"""The frozen layer that expands a table's encoded columns into a network's features."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from keras_risan.backend.registration import register_serializable
from keras_risan.inputs.schema import UNKNOWN_CATEGORY, Column
from keras_risan.inputs.table.text import TextColumn
from keras_risan.models.tabular.text_features import TextFeatures
from keras_risan.predictors.tabular import features
from keras_risan.predictors.tabular.member import Arrays
from keras_risan.runs.migrations.model_v1 import migrate_table_features_config
from keras_risan.selection.array_ops import make_constant
from keras_risan.utils.types import Array, Json, Tensor

_MAX_STANDARD_SCORE = 5.0
_MAX_BINS = 1_024  # Over all columns.
_MAX_ONE_HOT_PER_COLUMN, _MAX_ONE_HOT = 200, 2_048
_UNBOUNDED = float(np.finfo("float32").max)
_MIN_PERIOD_COVERAGE = 0.85


class _Statistics(defaultdict[str, list[Any]]):
    """Parallel lists, by name. `*_indices` index the input, `*_positions` the numeric columns."""

    def append_values(self, **entries: Any) -> None:
        for name, value in entries.items():
            self[name].append(np.asarray(value).item())


class _Category(NamedTuple):
    negative_count: int
    slot: int
    code: float


def _select_periods(days: Array, periods: Sequence[float]) -> list[float]:
    """Return the periods whose phases training covers; later dates would extrapolate the others."""
    periods = [period for period in periods if np.ptp(days) >= _MIN_PERIOD_COVERAGE * period]
    has_time_of_day = np.ptp((days - days[0] + 0.5) % 1) > 1e-2
    return [period for period in periods if period > 1 or has_time_of_day]


def _add_numeric_column(
    statistics: _Statistics,
    slot: int,
    values: Array,
    bins: int,
    column: Column | None,
    extrapolate_dates: bool,
) -> None:
    is_time = column is not None and column.is_time and not extrapolate_dates
    values = values if len(values) else np.zeros(1)
    position = len(statistics["numeric_indices"])
    statistics.append_values(numeric_indices=slot, medians=np.median(values), means=values.mean())
    statistics.append_values(
        deviations=values.std() or 1.0, maxima=values.max() if is_time else _UNBOUNDED
    )
    edges = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1)).astype("float32"))
    for start, end in pairwise(edges if len(edges) > 2 else ()):
        statistics.append_values(bin_positions=position, bin_starts=start)
        statistics.append_values(
            bin_slopes=1 / max(end - start, 1e-30), bin_amplitudes=(len(edges) - 1) ** -0.5
        )
    periods = column.periods if column else ()
    for period in _select_periods(values, periods) if is_time else periods:
        statistics.append_values(
            periodic_positions=position, angular_frequencies=2 * np.pi / period
        )


def _convert_to_arrays(statistics: _Statistics) -> dict[str, Array]:
    """Return the stored `statistics` as the arrays of `predictors.tabular.features`."""
    means, margins = np.array(statistics["means"]), np.array(statistics["deviations"])
    margins, slopes = _MAX_STANDARD_SCORE * margins, np.array(statistics["bin_slopes"])
    values = {
        "medians": statistics["medians"],
        "lows": np.maximum(means - margins, -_UNBOUNDED),
        "highs": np.minimum(means + margins, statistics["maxima"] or _UNBOUNDED),
        "means": means,
        "scales": statistics["deviations"],
        "ramp_centers": statistics["bin_starts"] + 0.5 / slopes,
        "ramp_slopes": 2 * slopes,
        "ramp_heights": statistics["bin_amplitudes"],
        "one_hot_codes": statistics["one_hot_codes"],
    }
    indices = {
        "number_slots": statistics["numeric_indices"],
        "ramp_indices": statistics["bin_positions"],
        "date_indices": statistics["periodic_positions"],
        "one_hot_slots": statistics["one_hot_indices"],
    }
    arrays: dict[str, Array] = {name: np.array(values[name], "float32") for name in values}
    return arrays | {name: np.array(indices[name], "int32") for name in indices}


def _encode_numbers(x: Tensor, statistics: _Statistics, arrays: Arrays) -> list[Tensor]:
    numbers = features.impute_numbers(ops, x, arrays)
    parts = [features.standardize_numbers(ops, numbers, arrays)]
    if statistics["bin_positions"]:
        parts.append(features.encode_piecewise_linear(ops, numbers, arrays))
    if statistics["periodic_positions"]:
        frequencies = make_constant(ops, statistics["angular_frequencies"])
        angles = features.take_columns(ops, numbers, arrays["date_indices"]) * frequencies
        parts += [ops.sin(angles), ops.cos(angles)]
    return parts


def _encode_missing(x: Tensor, statistics: _Statistics) -> Tensor:
    indices = statistics["missing_indicator_indices"]
    values = features.take_columns(ops, x, np.array(indices, "int32"))
    unknown = np.where(np.isin(indices, statistics["category_indices"]), UNKNOWN_CATEGORY, np.nan)
    return ops.cast(ops.isnan(values) | ops.equal(values, make_constant(ops, unknown)), "float32")


@register_serializable
class TableFeatures(keras.layers.Layer):
    """Standardized and piecewise-linear numbers, cyclic dates, one-hot categories, missing flags.

    The input is a batch encoded by `InputSchema`, optionally with a member axis. An unknown
    category counts as missing, and text becomes hashed n-grams.
    Create the layer with `fit`.
    """

    def __init__(self, statistics: Json, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        values = _Statistics(list, statistics)
        arrays = _convert_to_arrays(values)
        self._get_statistics = lambda: values  # Keras would track every list of an attribute.
        self._get_arrays = lambda: arrays
        self.text_features = TextFeatures() if values["text_starts"] else None

    @classmethod
    def fit(
        cls,
        x: Array,
        columns: Sequence[Column] = (),
        bins: int = 0,
        extrapolate_dates: bool = False,
    ) -> Self:
        """Compute the statistics of the training rows `x`.

        Args:
            x: Encoded rows.
            columns: The feature columns; by default all are numeric.
            bins: The number of quantile bins per numeric column.
            extrapolate_dates: Do not clip later dates, and keep cycles that `x` does not cover.
        """
        statistics, categories = _Statistics(list), []
        slots: dict[int, Any] = {} if columns else dict.fromkeys(range(x.shape[1]))
        bounds = pairwise(accumulate((column.width for column in columns), initial=0))
        for (start, stop), column in zip(bounds, columns, strict=True):
            if isinstance(column, TextColumn):
                statistics.append_values(text_starts=start, text_stops=stop)
            else:
                slots[start] = column
        bins = min(bins, _MAX_BINS // max(1, len(slots)))
        for slot, column in slots.items():
            values, is_categorical = x[:, slot].astype(float), column and column.is_categorical
            is_present = np.isfinite(values)
            if is_categorical:
                is_present &= values != UNKNOWN_CATEGORY
                codes, counts = np.unique(values[is_present], return_counts=True)
                ranked = sorted(_Category(-n, slot, c) for c, n in zip(codes, counts, strict=True))
                categories += ranked[:_MAX_ONE_HOT_PER_COLUMN]
                statistics.append_values(category_indices=slot)
            else:
                _add_numeric_column(
                    statistics, slot, values[is_present], bins, column, extrapolate_dates
                )
            if not is_present.all():
                statistics.append_values(missing_indicator_indices=slot)
        for slot, code in sorted(category[1:] for category in sorted(categories)[:_MAX_ONE_HOT]):
            statistics.append_values(one_hot_indices=slot, one_hot_codes=code)
        return cls(statistics)

    @property
    def output_width(self) -> int:
        statistics = self._get_statistics()
        names = ("numeric_indices", "bin_positions", "one_hot_indices", "missing_indicator_indices")
        width = sum(len(statistics[name]) for name in names)
        if self.text_features is not None:
            text_width = self.text_features.compute_output_shape((None, None))[-1]
            width += text_width * len(statistics["text_starts"])
        return int(width + 2 * len(statistics["periodic_positions"]))

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if self.text_features is not None:
            self.text_features.build(input_shape)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*input_shape[:-1], self.output_width)

    def call(self, x: Tensor) -> Tensor:
        statistics, arrays = self._get_statistics(), self._get_arrays()
        rows = ops.reshape(ops.cast(x, "float32"), (-1, x.shape[-1]))
        parts = _encode_numbers(rows, statistics, arrays) if statistics["numeric_indices"] else []
        if statistics["one_hot_indices"]:
            parts.append(features.encode_one_hot(ops, rows, arrays))
        if statistics["missing_indicator_indices"]:
            parts.append(_encode_missing(rows, statistics))
        if self.text_features is not None:
            bounds = zip(statistics["text_starts"], statistics["text_stops"], strict=True)
            parts += [self.text_features(rows[:, start:stop]) for start, stop in bounds]
        expanded = ops.concatenate(parts, axis=1)
        return ops.reshape(expanded, (-1, *x.shape[1:-1], self.output_width))

    def get_config(self) -> Json:
        statistics = {name: values for name, values in self._get_statistics().items() if values}
        return {**super().get_config(), "statistics": statistics}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(**migrate_table_features_config(config))
