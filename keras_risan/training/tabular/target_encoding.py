"""Target and count encoding of categorical terms."""

import numpy as np

from keras_risan.utils.types import Array

_MAX_ENCODED_CLASSES = 8
_INNER_FOLDS = 10
_PRIOR_ROWS = 2.0
_MIN_IN_SAMPLE_ROWS = 100


def encode_targets(
    indices: Array, y: Array, groups: Array, key_count: int, class_count: int, seed: int
) -> tuple[Array, Array]:
    """Return the statistics of each key, and the out-of-fold statistics of the training rows.

    The statistics are the key's row count, and the smoothed frequency of the most frequent classes.

    Args:
        indices: The key index of each training row and term.
        y: The class indices.
        groups: Rows of one group share an inner fold.
        key_count: The number of keys.
        class_count: The number of classes.
        seed: The seed of the inner folds.

    Returns:
        Arrays of shape (keys, statistics) and (rows, terms, statistics).
    """
    class_counts = np.bincount(y, minlength=class_count)
    encoded_count = 1 if class_count == 2 else _MAX_ENCODED_CLASSES
    classes = np.argsort(-class_counts, kind="stable")[:encoded_count]
    priors = class_counts[classes] / len(y)

    def count_keys(rows: Array) -> Array:
        subsets = [rows, *(rows[y[rows] == label] for label in classes)]
        counts = [np.bincount(indices[subset].ravel(), minlength=key_count) for subset in subsets]
        return np.column_stack(counts).astype("float32")

    def compute_statistics(counts: Array) -> Array:
        counts[..., 1:] = (counts[..., 1:] + _PRIOR_ROWS * priors) / (counts[..., :1] + _PRIOR_ROWS)
        return counts

    totals = count_keys(np.arange(len(y)))
    table = compute_statistics(totals.copy())
    group_indices = np.unique(groups, return_inverse=True)[1]
    folds = np.random.default_rng(seed).permutation(len(y))[group_indices] % _INNER_FOLDS
    statistics = np.empty((*indices.shape, totals.shape[1]), "float32")
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        counts = (totals - count_keys(rows))[indices[rows]]
        statistics[rows] = compute_statistics(counts)
    # A row's own label hardly moves the statistics of a frequent key, whereas the variation between
    # inner folds would reveal that fold's labels.
    is_frequent = totals[indices, 0] >= _MIN_IN_SAMPLE_ROWS
    statistics[is_frequent] = table[indices[is_frequent]]
    return table, statistics
