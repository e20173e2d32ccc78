"""Frozen feature transforms, which the ensemble's members and the `TableFeatures` layer share.

`training.tabular.feature_fitting` fits the members' arrays.
"""

import numpy as np

from keras_risan.predictors.tabular.member import Arrays, to_tensor
from keras_risan.selection.array_ops import cast_tensor
from keras_risan.utils.types import Array, Namespace, Tensor


def take_rows(xp: Namespace, table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]` for indices that are known to be in range."""
    # NumPy's default mode checks each index, which doubles the time.
    return table.take(indices, axis=0, mode="wrap") if xp is np else xp.take(table, indices, axis=0)


def take_columns(xp: Namespace, x: Tensor, indices: Array) -> Tensor:
    # NumPy and TensorFlow both gather rows several times faster than columns.
    return xp.transpose(take_rows(xp, xp.transpose(x), to_tensor(xp, indices)))


def impute_numbers(xp: Namespace, x: Tensor, arrays: Arrays) -> Tensor:
    """Return the numeric columns, with the median where a value is not finite."""
    numbers = take_columns(xp, x, arrays["number_slots"])
    return xp.where(xp.isfinite(numbers), numbers, to_tensor(xp, arrays["medians"]))


def standardize_numbers(xp: Namespace, numbers: Tensor, arrays: Arrays) -> Tensor:
    clipped = xp.clip(numbers, to_tensor(xp, arrays["lows"]), to_tensor(xp, arrays["highs"]))
    return (clipped - to_tensor(xp, arrays["means"])) / to_tensor(xp, arrays["scales"])


def encode_piecewise_linear(xp: Namespace, numbers: Tensor, arrays: Arrays) -> Tensor:
    """Map each quantile bin linearly onto (-height, height), saturating outside the bin."""
    ramps = take_columns(xp, numbers, arrays["ramp_indices"])
    ramps -= to_tensor(xp, arrays["ramp_centers"])
    ramps *= to_tensor(xp, arrays["ramp_slopes"])
    ramps = xp.clip(ramps, -1.0, 1.0)
    ramps *= to_tensor(xp, arrays["ramp_heights"])
    return ramps


def encode_one_hot(xp: Namespace, x: Tensor, arrays: Arrays) -> Tensor:
    codes = take_columns(xp, x, arrays["one_hot_slots"])
    return cast_tensor(xp, xp.equal(codes, to_tensor(xp, arrays["one_hot_codes"])), "float32")


def compute_basic_features(
    xp: Namespace, x: Tensor, arrays: Arrays
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the imputed numbers, each date's remainder by each period, and missing indicators.

    These operations are exact, so a tree takes the same branch in every runtime.
    """
    numbers = impute_numbers(xp, x, arrays)
    dates = take_columns(xp, numbers, arrays["date_indices"])
    is_missing = xp.logical_not(xp.isfinite(take_columns(xp, x, arrays["missing_slots"])))
    return (
        numbers,
        xp.mod(dates, to_tensor(xp, arrays["periods"])),
        cast_tensor(xp, is_missing, "float32"),
    )


def compute_dense_features(xp: Namespace, x: Tensor, arrays: Arrays) -> Tensor:
    """Return standardized numbers, their piecewise-linear encoding, one-hot categories and cycles."""
    numbers, phases, is_missing = compute_basic_features(xp, x, arrays)
    parts = [standardize_numbers(xp, numbers, arrays)]
    if len(arrays["ramp_indices"]):
        parts.append(encode_piecewise_linear(xp, numbers, arrays))
    if len(arrays["one_hot_slots"]):
        parts.append(encode_one_hot(xp, x, arrays))
    angles = phases * to_tensor(xp, 2 * np.pi / arrays["periods"])
    # An empty part has no memory order, and would make NumPy transpose the others.
    parts += [part for part in (xp.sin(angles), xp.cos(angles), is_missing) if part.shape[1]]
    return xp.concatenate(parts, axis=1)


def compute_category_keys(xp: Namespace, x: Tensor, arrays: Arrays) -> Tensor:
    """Return an int32 key per row and term. A term is a categorical column, or a pair of them."""
    keys = to_tensor(xp, arrays["term_offsets"])
    for slots, sizes, strides in zip(
        arrays["term_slots"], arrays["term_sizes"], arrays["term_strides"], strict=True
    ):
        codes = take_columns(xp, x, slots)
        # Level 0 is a missing value, and level 1 an unseen category.
        is_known = xp.logical_and(codes >= 0, codes < to_tensor(xp, sizes))
        levels = xp.where(is_known, codes + 2, cast_tensor(xp, xp.isfinite(codes), "float32"))
        keys = keys + cast_tensor(xp, levels, "int32") * to_tensor(xp, strides)
    return keys


def find_category_indices(xp: Namespace, x: Tensor, arrays: Arrays) -> Tensor:
    """Return the index of each row's keys in `arrays["keys"]`; the last index for an unseen key."""
    known = to_tensor(xp, arrays["keys"])  # Sorted, and ending with the largest int32.
    keys = compute_category_keys(xp, x, arrays)
    indices = xp.reshape(xp.searchsorted(known, xp.reshape(keys, (-1,))), xp.shape(keys))
    is_known = xp.equal(take_rows(xp, known, indices), keys)
    return xp.where(is_known, indices, len(arrays["keys"]) - 1)
