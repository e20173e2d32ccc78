"""Fit the transforms of `predictors.tabular.features`. None of them reads a label."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from keras_risan.predictors.tabular.features import compute_category_keys
from keras_risan.predictors.tabular.member import Arrays
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.types import Array

_PERIODS = (365.2425, 7.0, 1.0)  # In days: the season, the weekday and the hour.
_SAMPLE_ROWS, _SAMPLE_VALUES = 50_000, 2**23
_MAX_DEVIATIONS = 5.0
_MAX_RAMPS = 1024
_MAX_ONE_HOT_FEATURES, _MAX_ONE_HOT_LEVELS = 1024, 64
_MAX_PAIRED_COLUMNS, _MIN_PAIRED_LEVELS = 9, 50
_MAX_PAIR_KEYS = 2**19
_MAX_KEY = np.iinfo("int32").max


@dataclass(frozen=True)
class TableLayout:
    """The slots of `x` by column type. `numbers` includes `dates`."""

    numbers: Array
    dates: Array
    categories: Array

    @classmethod
    def from_data(cls, data: TrainingData) -> "TableLayout":
        kinds = np.full(data.x.shape[1], "number", object)
        for column, slots in zip(data.schema.features, data.schema.feature_slices, strict=False):
            kinds[slots] = column.kind
        return cls(
            *(
                np.flatnonzero(np.isin(kinds, names)).astype("int32")
                for names in (["number", "date"], ["date"], ["category"])
            )
        )

    @property
    def column_count(self) -> int:
        return len(self.numbers) + len(self.categories)


def sample_rows(data: TrainingData) -> Array:
    """Return a sample of the development rows, of bounded size."""
    development = data.split.development
    count = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // data.x.shape[1], 256))
    indices = np.random.default_rng(0).permutation(development)[:count]
    return np.asarray(data.x[np.sort(indices)], "float32")


def _sort_numbers(sample: Array, layout: TableLayout) -> tuple[Array, Array]:
    """Return each numeric column sorted with NaN last, and its count of finite values."""
    numbers = sample[:, layout.numbers].astype(float)
    is_finite = np.isfinite(numbers)
    numbers[~is_finite] = np.nan
    numbers[0, ~is_finite.any(axis=0)] = 0.0
    return np.sort(numbers, axis=0), np.maximum(is_finite.sum(axis=0), 1)


def _compute_quantiles(sorted_numbers: Array, counts: Array, levels: Array) -> Array:
    ranks = np.round(np.outer(levels, counts - 1)).astype(int)
    return np.take_along_axis(sorted_numbers, ranks, axis=0)


def fit_basic_features(data: TrainingData, layout: TableLayout) -> dict[str, Array]:
    """Return the arrays of `compute_basic_features`."""
    sample = sample_rows(data)
    medians = _compute_quantiles(*_sort_numbers(sample, layout), np.array([0.5]))[0]
    slots = np.union1d(layout.numbers, layout.categories)
    date_indices = np.searchsorted(layout.numbers, layout.dates)
    return {
        "number_slots": layout.numbers,
        "medians": medians.astype("float32"),
        "date_indices": np.repeat(date_indices, len(_PERIODS)).astype("int32"),
        "periods": np.tile(np.array(_PERIODS, "float32"), len(date_indices)),
        "missing_slots": slots[~np.isfinite(sample).all(axis=0)[slots]],
    }


def fit_dense_features(data: TrainingData, layout: TableLayout, bins: int) -> dict[str, Array]:
    """Return the arrays of `compute_dense_features`, with at most `bins` ramps per number."""
    sample = sample_rows(data)
    numbers, counts = _sort_numbers(sample, layout)
    means, scales = np.nanmean(numbers, axis=0), np.nanstd(numbers, axis=0)
    # Clipping to the training range keeps later dates, and outliers, from being extrapolated.
    lows, highs = _compute_quantiles(numbers, counts, np.array([0.0, 1.0]))
    arrays = fit_basic_features(data, layout) | {
        "lows": np.maximum(lows, means - _MAX_DEVIATIONS * scales).astype("float32"),
        "highs": np.minimum(highs, means + _MAX_DEVIATIONS * scales).astype("float32"),
        "means": means.astype("float32"),
        "scales": np.where((scales > 1e-30) & (highs > lows), scales, 1.0).astype("float32"),
    }

    bins = min(bins, _MAX_RAMPS // max(len(layout.numbers), 1))
    knots = _compute_quantiles(numbers, counts, np.linspace(0, 1, bins + 1)).T
    widths = np.diff(knots, axis=1)
    ramp_counts = (widths > 1e-30).sum(axis=1)
    indices, starts = np.nonzero((widths > 1e-30) & (ramp_counts > 1)[:, None])
    widths = widths[indices, starts]
    arrays |= {
        "ramp_indices": indices.astype("int32"),
        "ramp_centers": (knots[indices, starts] + widths / 2).astype("float32"),
        "ramp_slopes": (2 / widths).astype("float32"),
        "ramp_heights": (ramp_counts[indices] ** -0.5).astype("float32"),
    }

    level_count = _MAX_ONE_HOT_FEATURES // max(len(layout.categories), 1)
    levels = []
    for slot in layout.categories:
        codes, counts = np.unique(sample[sample[:, slot] >= 0, slot], return_counts=True)
        frequent = np.argsort(-counts, kind="stable")[
            : np.clip(level_count, 3, _MAX_ONE_HOT_LEVELS)
        ]
        levels += [(slot, code) for code in codes[frequent]]
    slots, codes = np.reshape(levels, (-1, 2)).T
    return arrays | {
        "one_hot_slots": slots.astype("int32"),
        "one_hot_codes": codes.astype("float32"),
    }


def get_feature_slots(arrays: Arrays) -> Array:
    """Return the slot of `x` from which each output of `compute_dense_features` derives."""
    numbers = arrays["number_slots"]
    dates = numbers[arrays["date_indices"]]
    ramps = numbers[arrays["ramp_indices"]]
    return np.concatenate(
        [numbers, ramps, arrays["one_hot_slots"], dates, dates, arrays["missing_slots"]]
    )


def _describe_terms(terms: list[tuple[int, int]], sizes: dict[int, int]) -> dict[str, Array]:
    """Return the arrays of `compute_category_keys`. A single column is a pair with itself."""
    slots = np.reshape(terms, (-1, 2)).T
    term_sizes = np.reshape([sizes[slot] for slot in slots.ravel()], slots.shape)
    strides = np.stack([np.ones(len(terms)), (term_sizes[0] + 2) * (slots[0] != slots[1])])
    spans = term_sizes[0] + 2 + strides[1] * (term_sizes[1] + 1)
    return {
        "term_slots": slots.astype("int32"),
        "term_sizes": term_sizes.astype("float32"),
        "term_strides": strides.astype("int32"),
        "term_offsets": (np.cumsum(spans) - spans).astype("int32"),
    }


def fit_category_terms(data: TrainingData, slots: Array) -> dict[str, Array]:
    """Return the arrays of `find_category_indices` for the categorical columns `slots`.

    High-cardinality columns are also paired, since no other feature represents their interactions.
    """
    x = data.x[np.ix_(data.split.development, slots)].astype("float32", copy=False)
    sizes = {
        index: int(np.max(codes, initial=0, where=np.isfinite(codes))) + 1
        for index, codes in enumerate(x.T)
    }

    def find_keys(term: tuple[int, int]) -> Array:
        return np.unique(compute_category_keys(np, x, _describe_terms([term], sizes)))

    keys = {(index, index): find_keys((index, index)) for index in sizes}
    key_range, pair_key_count = sum(sizes.values()) + 2 * len(sizes), 0
    paired = sorted(sizes, key=lambda index: -sizes[index])[:_MAX_PAIRED_COLUMNS]
    for first, second in combinations(paired, 2):
        span = (sizes[first] + 2) * (sizes[second] + 2)
        if sizes[first] < _MIN_PAIRED_LEVELS or key_range + span >= _MAX_KEY:
            continue
        pair_keys = find_keys((first, second))
        # A useful pair refines both of its columns, and its values recur.
        is_useful = 1.05 * len(keys[first, first]) < len(pair_keys) < 0.8 * len(x)
        if is_useful and pair_key_count + len(pair_keys) <= _MAX_PAIR_KEYS:
            keys[first, second] = pair_keys
            key_range, pair_key_count = key_range + span, pair_key_count + len(pair_keys)
    arrays = _describe_terms(list(keys), sizes)
    parts = map(np.add, keys.values(), arrays["term_offsets"])
    return arrays | {
        "term_slots": slots[arrays["term_slots"]],
        "keys": np.concatenate([*parts, [_MAX_KEY]]).astype("int32"),
    }
