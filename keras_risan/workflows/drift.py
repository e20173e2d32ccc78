"""The population stability index of each column, between a run's held-out rows and new ones."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import chdtrc

from keras_risan.selection.intervals import compute_effective_size
from keras_risan.selection.scores import LabeledScores
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.types import Array, Json

_MIN_DRIFT_PSI = 0.1  # The conventional limit of a negligible change.
_FAMILY_WISE_LEVEL = 0.01
_MAX_BINS = 12
_MAX_REPORTED_COLUMNS = 10
_PSEUDOCOUNT = 0.5
_CONFIDENCE_EDGES = (0.0, 0.6, 0.8, 0.9, 0.99, 1.0)


def _compute_shares(codes: Array, rows: LabeledScores, bin_count: int) -> Array:
    counts = np.bincount(codes, rows.get_weights(), bin_count)
    return np.asarray(counts / counts.sum())


def _compare_distributions(
    labels: Sequence[str], shares: Array, sizes: Array, test_count: int
) -> Json:
    """Compare the two rows of `shares`, which come from samples of effective `sizes`."""
    order = np.argsort(-shares.max(axis=0), kind="stable")
    kept = np.sort(order[:_MAX_BINS][shares.max(axis=0)[order[:_MAX_BINS]] > 0])
    bins, pooled = [labels[index] for index in kept], shares[:, order[_MAX_BINS:]].sum(axis=1)
    shares = shares[:, kept]
    if pooled.any():
        bins, shares = [*bins, "(rest)"], np.column_stack([shares, pooled])
    reference, current = shares + _PSEUDOCOUNT / sizes.min()
    psi = float(((current - reference) * np.log(current / reference)).sum())
    # Without drift, psi / (1/n + 1/m) is asymptotically chi-squared.
    p_value = chdtrc(max(len(bins) - 1, 1), psi / (1 / sizes).sum())
    return {
        "psi": psi,
        "is_drifted": bool(psi >= _MIN_DRIFT_PSI and p_value * test_count < _FAMILY_WISE_LEVEL),
        "bins": bins,
        "reference": shares[0].tolist(),
        "current": shares[1].tolist(),
    }


def compute_drift(
    samples: tuple[LabeledScores, LabeledScores],
    confidences: tuple[Array, Array],
    subgroups: Sequence[Subgrouping],
    excluded_names: Sequence[str] = (),
) -> list[Json]:
    """Return the most drifted columns, and the model's confidence, most drifted first.

    Args:
        samples: The reference rows and the new rows. Their subgroup codes are the bins.
        confidences: The confidence in each row of both samples.
        subgroups: What the columns of the subgroup codes refer to.
        excluded_names: Columns that are expected to change, such as dates.
    """
    labels = [f"{low:g} to {high:g}" for low, high in pairwise(_CONFIDENCE_EDGES)]
    codes = [np.digitize(values, _CONFIDENCE_EDGES[1:-1]) for values in confidences]
    variables: list[tuple[str, Sequence[str], list[Array]]] = [("(confidence)", labels, codes)]
    if all(rows.scores.subgroups is not None for rows in samples):
        variables += [
            (item.name, item.labels, [rows.scores.subgroups[:, index] for rows in samples])
            for index, item in enumerate(subgroups)
            if item.name not in excluded_names
        ]
    sizes = np.array([compute_effective_size(rows.get_weights()) for rows in samples])
    results: list[Json] = []
    for name, bin_labels, codes in variables:
        pairs = zip(codes, samples, strict=True)
        shares = np.array([_compute_shares(*pair, len(bin_labels)) for pair in pairs])
        comparison = _compare_distributions(bin_labels, shares, sizes, len(variables))
        results.append({"column": name} | comparison)
    results.sort(key=lambda result: (not result["is_drifted"], -result["psi"]))
    return results[:_MAX_REPORTED_COLUMNS]
