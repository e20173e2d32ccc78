"""Target leakage: columns that are filled in after the outcome, or that reveal it."""

import warnings
from dataclasses import replace

import numpy as np

from keras_risan.data.dataset import Dataset
from keras_risan.inputs.table.type_inference import describe_columns
from keras_risan.inputs.table.unused import IgnoredColumn
from keras_risan.utils.errors import RisanError, format_names, format_option
from keras_risan.utils.types import Array

_MIN_LEAKING_SCORE = 0.98
_SAMPLE_ROWS = 2_000
_MIN_ROWS = 40
_MIN_FILL_RATE = 0.2
_MAX_STRAY_RATIO = 0.02
_MIN_EXPECTED_COUNT = 12  # No filled cell where so many are expected has a chance of 6e-6.


def _find_filled_classes(is_filled: Array, y: Array) -> Array | None:
    """Return the classes that have a value, if the other classes have almost none."""
    totals = np.bincount(y)
    counts = np.bincount(y[is_filled], minlength=len(totals))
    rates = counts / np.maximum(totals, 1)
    is_high = rates > _MAX_STRAY_RATIO * rates.max()
    if not is_high.any():
        return None
    fill_rate = counts[is_high].sum() / totals[is_high].sum()
    min_fill_rate = _MIN_FILL_RATE if is_high.sum() == 1 else 0.9
    # Under independence, the log-probability that no filled cell falls in the other classes.
    evidence = -counts.sum() * np.log(totals[is_high].sum() / len(y))
    reverse_evidence = -totals[~is_high].sum() * np.log1p(-min(counts.sum() / len(y), 0.999))
    is_significant = max(evidence, reverse_evidence) >= _MIN_EXPECTED_COUNT
    is_leak = fill_rate >= min_fill_rate and is_significant and totals[~is_high].sum() >= 5
    return np.flatnonzero(is_high) if is_leak else None


def find_post_outcome_columns(data: Dataset, indices: Array) -> dict[str, Array]:
    """Return the features that are filled for some classes only, with those classes' indices."""
    found, y = {}, data.y[indices]
    for column, slots in zip(data.schema.features, data.schema.feature_slices, strict=True):
        is_filled = ~np.isnan(data.x[indices, slots.start])
        if data.classes and (classes := _find_filled_classes(is_filled, y)) is not None:
            found[column.name] = classes
    return found


def detect_target_leakage(data: Dataset, indices: Array) -> list[str]:
    """Return the features that alone predict the label almost perfectly on the rows `indices`."""
    from sklearn import config_context
    from sklearn.metrics import balanced_accuracy_score, r2_score
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    if len(indices) < _MIN_ROWS:
        return []
    # Wide tables use fewer rows, so that the cost follows the cell count.
    sample_size = int(np.clip(200 * _SAMPLE_ROWS // data.x.shape[1], 200, _SAMPLE_ROWS))
    rows = np.random.default_rng(0).permutation(indices)[:sample_size]
    x, y = np.nan_to_num(data.x[rows], nan=-1e30, posinf=1e30, neginf=-1e30), data.y[rows]
    tree, compute_score = (
        (DecisionTreeClassifier(max_leaf_nodes=4 * len(data.classes)), balanced_accuracy_score)
        if data.classes
        else (DecisionTreeRegressor(max_leaf_nodes=64), r2_score)
    )
    found = []
    # A rare class may be absent from the sample, which scikit-learn warns about.
    with warnings.catch_warnings(action="ignore"), config_context(skip_parameter_validation=True):
        for column, slots in zip(data.schema.features, data.schema.feature_slices, strict=True):
            if column.width > 1:
                continue
            values = x[:, slots]
            if data.classes and _count_label_changes(values[:, 0], y) > 0.25 * len(y):
                continue
            predicted = tree.fit(values[::2], y[::2]).predict(values[1::2])
            if compute_score(y[1::2], predicted) >= _MIN_LEAKING_SCORE:
                found.append(column.name)
    return found


def _count_label_changes(values: Array, y: Array) -> int:
    """Return how often the label changes along sorted `values`, beyond what few intervals need."""
    changes = np.count_nonzero(np.diff(y[np.argsort(values, kind="stable")]))
    return int(changes - 4 * y.max())


def refit_without_leakage(data: Dataset, development: Array) -> Dataset:
    """Refit an inferred schema on the `development` rows, leaving out post-outcome columns."""
    if data.inferred_columns is None or data.frame is None:
        return data
    notes, warning_lines = [], []
    kinds = {column.name: column.options[0] for column in data.schema.features}
    post_outcome = find_post_outcome_columns(data, development)
    dropped = [name for name in post_outcome if name in data.inferred_columns]
    for name, class_indices in post_outcome.items():
        classes = format_names((data.classes or ())[index] for index in class_indices)
        cause = f"{name!r} is filled only where the label is {classes}"
        if name in dropped:
            option = format_option("columns", {name: kinds[name]})
            notes.append(
                f"{cause}, so it is left out as known after the outcome (keep it with {option})."
            )
        else:
            warning_lines.append(
                f"Warning: {cause}. If it is known only after the outcome, the metrics are inflated."
            )
    if len(dropped) == len(kinds):
        raise RisanError(f"No column is left to learn from. {notes[0]}")
    for name in detect_target_leakage(data, development):
        if name not in post_outcome:
            option = format_option("columns", {name: "ignore"})
            warning_lines.append(
                f"Warning: {name!r} alone predicts the label almost perfectly. If it is known only "
                f"after the outcome, leave it out with {option}."
            )
    columns = [IgnoredColumn(c.name) if c.name in dropped else c for c in data.schema.columns]
    schema = replace(data.schema, columns=columns).refit(data.frame.iloc[development])
    description = describe_columns([c for c in schema.columns if c.name not in dropped])
    return replace(
        data,
        x=schema.encode(data.frame),
        schema=schema,
        notes=[*data.notes, *description, *notes],
        warnings=[*data.warnings, *warning_lines],
        inferred_columns=None,
    )
