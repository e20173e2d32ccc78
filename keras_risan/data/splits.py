"""Assign every row a role. The result depends on the seed and the data, never on the method."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from keras_risan.data import leakage
from keras_risan.data.dataset import Dataset
from keras_risan.data.duplicates import find_duplicate_rows
from keras_risan.data.near_duplicates import find_near_duplicates, label_components
from keras_risan.data.time_order import describe_time_split, mark_time_columns
from keras_risan.selection.scores import LabeledScores, Scores
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array

TEST_SHARE = 0.2
CERTIFICATION_SHARE = 0.3  # Of the rows that are not test rows.
FOLD_COUNT = 10
_MAX_VALIDATION_ROWS = 2_500
_MIN_ROWS = 10
_MAX_DROPPED_SHARE = 0.3
_HELD_OUT_GROUP_SHARE = 0.3


@dataclass(frozen=True)
class Split:
    """Row indices by role.

    Attributes:
        development: Rows for training, early stopping and calibration.
        folds: For every row, its fold within `development`; -1 for other rows.
        validation: The part of `development` that a single network does not train on.
        certification: Rows used only to certify a guarantee.
        test: Rows used only for the reported metrics.
        groups: For every row, a number shared by rows that are not independent.
    """

    development: Array
    folds: Array
    validation: Array
    certification: Array
    test: Array
    groups: Array


def _find_first_indices(keys: Array, is_linked: Array) -> Array:
    """Return the index of the first row with the same key, or the row's own if not linked."""
    codes = pd.factorize(keys, use_na_sentinel=False)[0]
    return np.where(is_linked, np.unique(codes, return_index=True)[1][codes], np.arange(len(keys)))


def _link_rows(data: Dataset) -> tuple[Array, list[str]]:
    """Return the linked group of each row, and notes on the duplicates that were found."""
    rows, notes = np.arange(len(data)), []
    links = [rows if data.groups is None else _find_first_indices(data.groups, data.groups != "")]
    if data.links_duplicates:
        is_copy, is_recurring = find_duplicate_rows(data)
        links.append(_find_first_indices(data.row_hashes, is_copy))
        counts = {"duplicate rows": (links[-1] != rows).sum()}
        if data.links_near_duplicates and data.x.ndim == 4:
            class_sizes = np.bincount(data.y)[data.y] if data.classes else rows * 0 + len(data)
            leaders = find_near_duplicates(data.x, np.maximum(3, class_sizes / 4))
            links.append(np.where(is_recurring, rows, leaders))
            counts["near-duplicate images"] = ((links[-1] != rows) & (links[-2] == rows)).sum()
        notes = [
            f"{count:,} {what} stay on the same side of the split as their originals "
            "(overrule with `group='none'`)."
            for what, count in counts.items()
            if count
        ]
        if is_recurring.mean() >= 0.01:
            notes.append(
                f"{is_recurring.sum():,} rows have values that recur naturally, and are split like "
                "any other."
            )
    return label_components(len(data), np.tile(rows, len(links)), np.concatenate(links)), notes


def compute_linked_groups(data: Dataset) -> Array:
    """Number the sets of rows that are linked by a group or by being duplicates."""
    return _link_rows(data)[0]


def _draw_quantile_positions(strata: Array, groups: Array, rng: np.random.Generator) -> Array:
    """Return a position in [0, 1) per row, equal within a group and uniform within a stratum."""
    _, first, inverse, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    order = rng.permutation(len(first))
    ordered_strata, positions = strata[first[order]], np.empty(len(first))
    for stratum in np.unique(strata):
        own = order[ordered_strata == stratum]
        # A stratum's only group must be trained on; otherwise a random phase avoids bias.
        phase = rng.random() if len(own) > 1 else 0.99
        ends = np.cumsum(sizes[own]) - (1 - phase) * sizes[own]
        positions[own] = ends / max(sizes[own].sum(), 1)
    return np.asarray(positions[inverse])


def _compute_recency_positions(times: Array, groups: Array) -> Array:
    """Return a position in [0, 1) per row, equal within a group and lowest for the latest."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(np.bincount(inverse, times) / sizes, kind="stable")[::-1]
    positions = np.empty(len(sizes))
    positions[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(times)
    return np.asarray(positions[inverse])


def _compute_strata(data: Dataset) -> Array:
    return data.y if data.classes else np.argsort(np.argsort(data.y)) * 5 // len(data)


def assign_folds(
    data: Dataset, groups: Array, indices: Array, fold_count: int, rng: np.random.Generator
) -> Array:
    """Return a fold for each row at `indices`, stratified by class, with each group in one fold."""
    positions = _draw_quantile_positions(_compute_strata(data)[indices], groups[indices], rng)
    return (positions * fold_count).astype(int)


def _hold_out(
    strata: Array, groups: Array, times: Array | None, share: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return masks of the held-out rows and of the remaining ones, which share no group."""
    if times is None:
        positions = _draw_quantile_positions(strata, groups, rng)
        is_held_out = (positions < share) | (positions == positions.min())
        return is_held_out, ~is_held_out
    is_late = times > np.quantile(times, 1 - share, method="lower")
    is_late = is_late if is_late.any() else times == times.max()
    is_held_out = is_late.copy()
    if np.isin(groups[~is_late], groups[is_late]).sum() > _MAX_DROPPED_SHARE * (~is_late).sum():
        # Most groups span the whole period, so hold out the latest rows of some groups only.
        no_strata = np.zeros(is_late.sum())
        is_held_out[is_late] = _hold_out(
            no_strata, groups[is_late], None, _HELD_OUT_GROUP_SHARE, rng
        )[0]
    return is_held_out, ~is_late & ~np.isin(groups, groups[is_held_out])


def _require_groups(data: Dataset, groups: Array, development: Array) -> None:
    if len(np.unique(groups[development])) < 2:
        column = data.schema.group_column
        raise RisanError(
            f"Too few rows are left for training: the {len(data):,} rows form "
            f"{len(np.unique(groups)):,} groups by {repr(column) if column else 'duplicates'}, and "
            "each stays on one side of the split. Add rows, or set `group` to a column with more "
            "values, or pass `group='none'`."
        )


def _assign_roles(
    data: Dataset, groups: Array, seed: int, test: bool, certification_share: float
) -> Split:
    if test and len(data) < _MIN_ROWS:
        raise RisanError(
            f"{len(data)} rows are too few to train and test on; the minimum is {_MIN_ROWS}."
        )
    rng, strata = np.random.default_rng(seed), _compute_strata(data)
    split_labels = np.full(len(data), "") if data.split_labels is None else data.split_labels
    is_test = split_labels == "test"
    if test and not is_test.any():
        is_test, is_remaining = _hold_out(strata, groups, data.times, TEST_SHARE, rng)
    else:
        is_remaining = ~np.isin(groups, groups[is_test])
    development = np.flatnonzero(is_remaining)
    certification = development[:0]
    _require_groups(data, groups, development)
    if certification_share:
        times = None if data.times is None else data.times[development]
        masks = _hold_out(
            np.zeros(len(development)), groups[development], times, certification_share, rng
        )
        certification, development = development[masks[0]], development[masks[1]]
        _require_groups(data, groups, development)

    if data.times is None:
        positions = _draw_quantile_positions(strata[development], groups[development], rng)
    else:  # Contiguous folds, so that out-of-fold scores come from periods that were not seen.
        positions = _compute_recency_positions(data.times[development], groups[development])
    folds = np.full(len(data), -1)
    folds[development] = positions * FOLD_COUNT
    is_validation = np.isin(groups[development], groups[split_labels == "val"])
    if not is_validation.any() or is_validation.all():
        share = 0.2 if len(development) < 2_000 else 0.1
        share = min(share, _MAX_VALIDATION_ROWS / len(development))
        is_validation = positions <= max(share, positions.min())
    validation = development[is_validation]
    return Split(development, folds, validation, certification, np.flatnonzero(is_test), groups)


def create_split(
    data: Dataset, seed: int, test: bool = True, certification_share: float = 0.0
) -> Split:
    """Return the roles alone, for data whose schema is final. See `split_dataset`."""
    return _assign_roles(data, compute_linked_groups(data), seed, test, certification_share)


def split_dataset(
    data: Dataset, seed: int, test: bool = True, certification_share: float = 0.0
) -> tuple[Dataset, Split]:
    """Assign roles, then refit the schema on the development rows, without leaking columns.

    Args:
        data: The rows to split.
        seed: Seeds the assignment.
        test: Whether to hold out test rows, if the source assigns none.
        certification_share: The share of the other rows to reserve for a guarantee.

    Returns:
        The data, encoded by the final schema and with notes on the split, and the split.
    """
    groups, notes = _link_rows(data)
    split = _assign_roles(data, groups, seed, test, certification_share)
    if data.time_column and (certification_share or (test and not data.is_test.any())):
        notes.append(describe_time_split(data))
    used_count = len(split.development) + len(split.certification) + len(split.test)
    if used_count < len(data):
        reason = "a copy or a group" if data.times is None else "a group or a period"
        notes.append(
            f"{len(data) - used_count:,} rows are left out, since they share {reason} with "
            "held-out rows."
        )
    data = mark_time_columns(data, split.development)
    data = leakage.refit_without_leakage(data, split.development)
    return replace(data, notes=[*data.notes, *notes]), split


def flip_labels(y: Array, indices: Array, share: float, class_count: int, seed: int) -> Array:
    """Return a copy of `y` in which exactly `share` of `indices` have another, random class."""
    rng = np.random.default_rng([seed, 1])
    flipped = rng.choice(indices, round(share * len(indices)), replace=False)
    y = y.copy()
    y[flipped] = (y[flipped] + rng.integers(1, class_count, len(flipped))) % class_count
    return y


def attach_labels(data: Dataset, split: Split, scores: Scores, indices: Array) -> LabeledScores:
    """Return the `scores` of the rows `indices` with their labels, groups and times."""
    times = None if data.times is None else data.times[indices]
    return LabeledScores(scores, data.y[indices], split.groups[indices], times=times)
