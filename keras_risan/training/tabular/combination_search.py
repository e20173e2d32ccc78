"""Find the sums and ratios of numeric columns that explain what axis-aligned trees miss."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from keras_risan.predictors.tabular.combinations import (
    MAX_ADDENDS,
    MAX_LEVEL,
    MAX_WEIGHT,
    compute_ratios,
    quantize_numbers,
)
from keras_risan.predictors.tabular.member import Arrays
from keras_risan.utils.types import Array

_LEVELS_PER_DEVIATION = MAX_LEVEL / 5
_MIN_DISTINCT_VALUES = 9
_PAIRED_COLUMNS, _MAX_PAIRS = 12, 8
_EXTENDED_PAIRS, _MAX_EXTENSIONS = 3, 2
_BIN_COUNT, _EDGE_SAMPLE_ROWS = 12, 1_024
_MIN_GAIN = 10.0  # In units of a chi-squared statistic with `_BIN_COUNT` degrees of freedom.
_RIDGE_PENALTY, _MIN_ROWS_PER_ADDEND = 30.0, 10


class _ResidualScorer:
    """Scores a feature by the Newton gain of one tree whose leaves are its quantile bins."""

    def __init__(self, targets: Array, probabilities: Array) -> None:
        self._residuals = np.ascontiguousarray((targets - probabilities).T)
        self._hessians = np.ascontiguousarray((probabilities * (1 - probabilities)).T)

    def compute_gains(self, features: Array) -> Array:
        """Return the gain of each column of `features`, whose rows are in random order."""
        features = np.ascontiguousarray(features.T)
        sample = np.sort(features[:, :_EDGE_SAMPLE_ROWS])
        bins = np.zeros(features.shape, "uint8")
        for edge in range(1, _BIN_COUNT):
            bins += features > sample[:, edge * sample.shape[1] // _BIN_COUNT, None]
        gains = np.zeros(len(features))
        for index, row_bins in enumerate(bins):
            keys = row_bins.astype(np.intp)
            for residuals, hessians in zip(self._residuals, self._hessians, strict=True):
                totals, curvatures = np.bincount(keys, residuals), np.bincount(keys, hessians)
                gains[index] += (totals**2 / (curvatures + 1)).sum()
        return gains


def _extend_sum(scorer: _ResidualScorer, levels: Array, weights: Array, gain: float) -> list[Array]:
    """Return `weights` and its greedy extensions, each by half a column, while the gain rises."""
    sums, steps = [weights], np.hstack([np.eye(len(weights)), -np.eye(len(weights))]) / 2
    for _ in range(_MAX_EXTENSIONS):
        candidates = (sums[-1][:, None] + steps).astype("float32")
        gains = scorer.compute_gains(levels @ candidates)
        if gains.max() < gain + _MIN_GAIN / 2:
            break
        gain = gains.max()
        sums.append(candidates[:, gains.argmax()])
    return sums


def _fit_projections(levels: Array, targets: Array) -> Array:
    """Return the ridge regression weights of each class on the columns `levels`."""
    standardized = (levels - levels.mean(axis=0, dtype=float)) / _LEVELS_PER_DEVIATION
    gram = standardized.T @ standardized + _RIDGE_PENALTY * np.eye(levels.shape[1])
    return np.linalg.solve(gram, standardized.T @ targets)


class CombinationSearch:
    """Selects one fold's combinations.

    Args:
        numbers: A sample of the imputed numeric columns, which fixes their scales for all folds.
    """

    def __init__(self, numbers: Array) -> None:
        ordered = np.sort(numbers.astype(float), axis=0)
        self._centers, self._deviations = ordered.mean(axis=0), ordered.std(axis=0)
        self._is_nonnegative = ordered[0] >= 0
        distinct_counts = 1 + np.count_nonzero(np.diff(ordered, axis=0), axis=0)
        self.column_indices = np.flatnonzero(
            (distinct_counts >= _MIN_DISTINCT_VALUES) & (self._deviations > 1e-25)
        )

    def _describe_addends(self, indices: Array) -> dict[str, Array]:
        return {
            "addend_indices": indices.astype("int32"),
            "centers": self._centers[indices].astype("float32"),
            "level_scales": (_LEVELS_PER_DEVIATION / self._deviations[indices]).astype("float32"),
        }

    def _describe_ratios(self, pairs: Array) -> dict[str, Array]:
        numerators, denominators = pairs.astype("int32").T
        return {
            "numerator_indices": numerators,
            "denominator_indices": denominators,
            "min_denominators": (1e-3 * self._deviations[denominators]).astype("float32"),
        }

    def build_arrays(self, folds: Sequence[Arrays]) -> dict[str, Array]:
        """Return the arrays of `compute_combinations` for the selections of all `folds`."""
        weights = np.hstack([fold["sum_weights"] for fold in folds])
        indices = np.flatnonzero(weights.any(axis=1))
        ratios = self._describe_ratios(np.vstack([fold["ratio_pairs"] for fold in folds]))
        return self._describe_addends(indices) | ratios | {"sum_weights": weights[indices]}

    def build_empty_selection(self) -> dict[str, Array]:
        return {
            "sum_weights": np.zeros((len(self._centers), 0), "float32"),
            "ratio_pairs": np.zeros((0, 2), "int32"),
        }

    def _select_pairs(
        self, scorer: _ResidualScorer, numbers: Array, indices: Array, levels: Array
    ) -> tuple[list[Array], Array]:
        """Return the weights of the best sums over the columns `indices`, and the best ratios."""
        pairs = np.array(list(combinations(range(len(indices)), 2)))
        first, second = np.eye(len(indices), dtype="float32")[pairs.T]
        weights = np.stack([first + second, first - second])
        gains = np.zeros((3, len(pairs)))  # Of each pair's sum, difference and ratio.
        gains[:2] = [scorer.compute_gains(levels @ signed.T) for signed in weights]
        has_ratio = self._is_nonnegative[indices[pairs]].all(axis=1)
        ratios = compute_ratios(np, numbers, self._describe_ratios(indices[pairs[has_ratio]]))
        gains[2, has_ratio] = scorer.compute_gains(ratios)
        leads = gains.max(axis=0) - scorer.compute_gains(numbers[:, indices])[pairs].max(axis=1)
        best = np.argsort(-leads, kind="stable")[: min(_MAX_PAIRS, (leads >= _MIN_GAIN).sum())]
        kinds, sums = gains.argmax(axis=0), []
        for rank, pair in enumerate(best):
            if (kind := kinds[pair]) < 2:
                extensions = [weights[kind, pair]]
                if rank < _EXTENDED_PAIRS:
                    extensions = _extend_sum(scorer, levels, extensions[0], gains[kind, pair])
                sums += extensions
        return sums, indices[pairs[best[kinds[best] == 2]]]

    def select_combinations(
        self, numbers: Array, targets: Array, probabilities: Array, importances: Array
    ) -> dict[str, Array]:
        """Return the "sum_weights" and "ratio_pairs" of one fold.

        Args:
            numbers: The imputed numeric columns of training rows, in random order.
            targets: Their one-hot labels; for two classes, only the second column.
            probabilities: The estimates of `targets` by a few axis-aligned trees.
            importances: The split gain of each numeric column in those trees.
        """
        order = np.argsort(-importances[self.column_indices], kind="stable")
        count = np.clip(len(numbers) // _MIN_ROWS_PER_ADDEND, 2, MAX_ADDENDS)
        indices = self.column_indices[order[:count]]
        levels = quantize_numbers(np, numbers, self._describe_addends(indices))
        scorer, paired = _ResidualScorer(targets, probabilities), slice(_PAIRED_COLUMNS)
        sums, ratio_pairs = self._select_pairs(scorer, numbers, indices[paired], levels[:, paired])
        weights = np.zeros((numbers.shape[1], len(sums) + targets.shape[1]))
        weights[indices[paired], : len(sums)] = np.transpose(sums)
        weights[indices, len(sums) :] = _fit_projections(levels, targets)
        weights = weights[:, weights.any(axis=0)]  # A class may be absent.
        weights = np.round(weights / np.abs(weights).max(axis=0) * MAX_WEIGHT)
        return {"sum_weights": weights.astype("float32"), "ratio_pairs": ratio_pairs}
