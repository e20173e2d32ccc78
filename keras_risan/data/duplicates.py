"""Tell copies of one record from equal rows that recur naturally.

Copies leak across a split, so they are grouped. Rows that recur naturally, such as the all-zero
row of every inactive account, are independent draws that new data will contain at the same rate.
"""

import numpy as np
import pandas as pd

from keras_risan.data.dataset import NO_GROUP_HASH, Dataset
from keras_risan.utils.types import Array

_MIN_MODE_COUNT = 10
_MIN_MODE_SHARE = 0.005
_MAX_MODE_PEERS = 10
_MIN_CHANCE_RATIO = 0.05
_MIN_PROBABLE_SHARE = 0.25
_MIN_REUSED_SHARE = 0.05


def _has_low_row_cardinality(data: Dataset, counts: Array) -> bool:
    """Return whether so few distinct rows are possible that new data must repeat them."""
    row_count = counts.sum()
    if len(counts) >= max(row_count / 10, min(50, row_count / 2)):
        return False
    if len(counts) < 50:
        return True
    if data.x.ndim != 2:
        return False
    # If several columns each identify the row, they are measurements, and the rows were copied.
    distinct = data.x[np.unique(data.row_hashes, return_index=True)[1]]
    return sum(len(np.unique(column)) > len(counts) / 2 for column in distinct.T) < 2


def _is_mode(counts: Array) -> Array:
    """Return which counts are large, and outliers. Oversampling makes many similar counts."""
    min_count = np.clip(_MIN_MODE_SHARE * counts.sum(), _MIN_MODE_COUNT, 10 * _MIN_MODE_COUNT)
    peer_counts = len(counts) - np.searchsorted(np.sort(counts), counts / 2)
    is_mode = (counts >= min_count) & (peer_counts <= _MAX_MODE_PEERS)
    # Where some rows recur that often, the tail of the same distribution does too.
    is_tail = (counts >= _MIN_MODE_COUNT / 2) & (peer_counts <= 3 * _MAX_MODE_PEERS)
    return np.asarray(is_mode | (is_tail & is_mode.any()))


def _compute_log_probabilities(data: Dataset) -> Array:
    """Return the log-probability of each row if the columns are independent.

    A row's own copies are left out of the marginals, or every copied row would look probable. So
    the result is -inf for a row with a value that no other row has.
    """
    if data.x.ndim != 2:
        return np.full(len(data), -np.inf)
    patterns = pd.factorize(data.row_hashes)[0]
    own_counts = np.bincount(patterns)[patterns]
    result = np.zeros(len(data))
    for column in data.x.T:
        if np.isinf(result).all():  # Continuous columns end the loop early.
            break
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        other_counts = np.bincount(codes)[codes] - own_counts
        with np.errstate(divide="ignore"):
            result += np.log(other_counts / np.maximum(len(data) - own_counts, 1))
    return result


def _match_rows(data: Dataset, reference_hashes: Array, min_count: int) -> tuple[Array, Array]:
    """Classify the rows that occur at least `min_count` times in the reference.

    Returns:
        A mask of the copies, and a mask of the natural recurrences.
    """
    hashes, counts = np.unique(reference_hashes, return_counts=True)
    positions = np.searchsorted(hashes, data.row_hashes).clip(max=len(hashes) - 1)
    is_match = (hashes[positions] == data.row_hashes) & (counts[positions] >= min_count)
    if not is_match.any() or _has_low_row_cardinality(data, counts):
        return np.zeros(len(data), bool), is_match
    is_natural = is_match & _is_mode(counts)[positions]
    indices = np.flatnonzero(is_match & ~is_natural)
    # The Good-Turing estimate of how often a fresh row matches the reference.
    fresh_rate = 1 - (counts == 1).sum() / len(reference_hashes)
    if len(indices) and is_match.mean() <= fresh_rate + 0.02 + 1.5 / np.sqrt(len(data)):
        log_probabilities = _compute_log_probabilities(data)
        chance_counts = np.exp(log_probabilities) * len(reference_hashes)
        is_probable = chance_counts[indices] >= _MIN_CHANCE_RATIO * counts[positions[indices]]
        # The table is judged as a whole: if chance explains many matches, it explains those with
        # correlated values too; if it explains few, the table was built with copies.
        if -np.expm1(-chance_counts[~is_natural]).sum() >= _MIN_PROBABLE_SHARE * len(indices):
            is_natural[indices] = True
        elif is_probable.mean() >= _MIN_PROBABLE_SHARE:
            is_natural[indices] = np.isfinite(log_probabilities[indices])
    return is_match & ~is_natural, is_natural


def find_duplicate_rows(data: Dataset) -> tuple[Array, Array]:
    """Return two masks over the rows that have an equal row: copies, and natural recurrences."""
    return _match_rows(data, data.row_hashes, 2)


def find_reused_rows(data: Dataset, known_row_hashes: Array, known_group_hashes: Array) -> Array:
    """Return a mask of the rows that a run has already used, or whose group it has.

    Args:
        data: New rows, encoded by the run's schema.
        known_row_hashes: `Dataset.row_hashes` of every used row, repeats included.
        known_group_hashes: `Dataset.group_hashes` of the same rows, or zeros.
    """
    is_reused = np.zeros(len(data), bool)
    if len(known_row_hashes):
        is_reused, is_recurring = _match_rows(data, known_row_hashes, 1)
        recurring = np.flatnonzero(is_recurring)
        # A file that overlaps the used rows does so in its recurring rows too, at the same rate.
        share = is_reused.sum() / max(len(data) - len(recurring), 1)
        if share >= _MIN_REUSED_SHARE and is_reused.sum() > 1:
            shuffled = np.random.default_rng(0).permutation(recurring)
            is_reused[shuffled[: round(share * len(recurring))]] = True
    if (group_hashes := data.group_hashes) is not None:
        is_reused |= np.isin(group_hashes, known_group_hashes) & (group_hashes != NO_GROUP_HASH)
    return is_reused
