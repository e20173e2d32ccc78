"""The label reader: raw labels to class indices or regression targets."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_risan.data.options import TASKS
from keras_risan.inputs.table.cells import MISSING_VALUES, normalize_text, to_text
from keras_risan.inputs.table.number_parsing import parse_numbers_inferring_separator
from keras_risan.utils import limits
from keras_risan.utils.errors import RisanError, format_names, make_unknown_choice_error
from keras_risan.utils.types import Array

_MAX_DISCRETE_VALUES = 20
_EMPTY_LABELS = ("", "?")
_BOOLEAN_WORDS = frozenset({"yes", "no", "true", "false", "y", "n"})
_MIN_COMMON_COUNT = 5
_MIN_COMMON_SHARE = 0.05


class Targets(NamedTuple):
    """Parsed labels. `y` covers only the rows where `is_labeled` is true."""

    y: Array
    classes: list[Any] | None
    is_labeled: Array
    notes: list[str]


def decode_bytes(values: Array) -> Array:
    """Return `values` with byte strings, as TensorFlow yields them, decoded from UTF-8."""
    is_object = values.dtype == object and values.size and isinstance(values.flat[0], bytes)
    if values.dtype.kind == "S" or is_object:
        return np.array([value.decode() for value in values.flat], object).reshape(values.shape)
    return values


def to_label_vector(y: Any, row_count: int | None = None) -> Array:
    """Return one label per row: a column is flattened, and one-hot rows become indices."""
    labels = decode_bytes(np.asarray(y.toarray() if hasattr(y, "toarray") else y))
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.dtype.kind in "biuf":
        # Smoothed and mixed one-hot rows are distributions too; multi-hot rows are not.
        if not ((labels >= 0).all() and np.allclose(labels.sum(axis=1), 1, atol=1e-3)):
            raise RisanError(
                f"`y` must hold one label per row. Received: shape {labels.shape}, with rows that "
                "are not one-hot. For multi-label or multi-output targets, fit one model each."
            )
        labels = labels.argmax(axis=1)
    if labels.ndim != 1 or row_count not in (None, len(labels)):
        rows = "per row" if row_count is None else f"for each of {row_count:,} rows"
        raise RisanError(f"`y` must hold one label {rows}. Received: shape {labels.shape}.")
    return labels


def _make_unknown_label_error(labels: Any, classes: Sequence[Any], remedy: str) -> RisanError:
    return RisanError(
        f"The labels {format_names(labels)} are not among the model's classes, "
        f"{format_names(classes)}. {remedy}"
    )


def encode_labels(y: Any, classes: Sequence[Any]) -> Array:
    """Return the index in `classes` of each label, compared by value. None may be missing."""
    codes, labels = pd.factorize(to_label_vector(y))
    if (codes < 0).any():
        raise RisanError(f"`y` must have no missing label. Received: {(codes < 0).sum():,}.")
    indices = {label: index for index, label in enumerate(classes)}
    if unknown_labels := [label for label in labels.tolist() if label not in indices]:
        remedy = "Pass `classes` when you create the model."
        raise _make_unknown_label_error(unknown_labels, classes, remedy)
    return np.asarray(np.array([indices[label] for label in labels.tolist()], "int32")[codes])


def _is_continuous(values: Array) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    if not np.isfinite(distinct).all():
        return False
    if (distinct % 1).any():
        return len(distinct) > min(_MAX_DISCRETE_VALUES, max(2, len(values) / 2))
    is_enumeration = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
    return len(distinct) > _MAX_DISCRETE_VALUES and not (is_enumeration and np.median(counts) >= 3)


def _get_sort_key(label: str) -> tuple[int, Any]:
    return (0, float(label)) if re.fullmatch(r"[+-]?\d+(\.\d+)?", label) else (1, label)


def _find_missing_spellings(counts: pd.Series, na_labels: str | None) -> list[str]:
    """Return the spellings, such as `NA`, that stand for no label."""
    is_na = np.array([normalize_text(name) in MISSING_VALUES for name in counts.index], bool)
    na_counts, class_counts = counts[is_na], counts[~is_na]
    if na_labels or not is_na.any():
        return list(na_counts.index) if na_labels == "missing" else []
    class_counts = class_counts.groupby(class_counts.index.map(normalize_text)).sum()
    if len(class_counts) < 2:  # The most frequent are needed to make two classes.
        return list(na_counts.index[2 - len(class_counts) :])
    min_count = max(class_counts.min(), _MIN_COMMON_SHARE * 2 * counts.sum()) / 2
    if na_counts.iloc[0] >= max(_MIN_COMMON_COUNT, min(min_count, class_counts.median() / 2)):
        raise RisanError(
            f"The label {na_counts.index[0]!r} is in {na_counts.iloc[0]:,} of {counts.sum():,} "
            "rows, so it may be a class or a missing label. Pass `na_labels='class'` or "
            "`na_labels='missing'`."
        )
    return list(na_counts.index)


def _merge_spellings(counts: pd.Series) -> dict[str, str]:
    """Map each spelling to its class name, which is the class's most frequent spelling."""
    variants: dict[str, list[str]] = defaultdict(list)
    for spelling in counts.index:
        variants[normalize_text(spelling)].append(spelling)
    is_alphabet = len(variants) > 10 and all(len(key) == 1 for key in variants)
    if len(variants) < 2 or is_alphabet:
        return {spelling: spelling for spelling in counts.index}
    # When every word comes in several cases, sources with different styles were joined.
    is_style = all(len(own) > 1 and len(key) > 2 for key, own in variants.items())
    names: dict[str, str] = {}
    for key, spellings in variants.items():
        min_count = max(_MIN_COMMON_COUNT, _MIN_COMMON_SHARE * 2 * counts[spellings[0]])
        common = [spelling for spelling in spellings if counts[spelling] >= min_count]
        differ_by_case = len({spelling.lower() for spelling in common}) == 1
        is_distinct = differ_by_case and not is_style and key not in _BOOLEAN_WORDS
        names |= {s: s if is_distinct and s in common else spellings[0] for s in spellings}
    return names


def _to_native_label(label: Any, spelling: str) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, int | float) else spelling


def _describe_unlabeled(is_labeled: Array) -> list[str]:
    if not is_labeled.any():
        raise RisanError("No row has a label. Name the label column with `target`.")
    count = int((~is_labeled).sum())
    return [f"{count:,} rows have no label and are left out."] if count else []


def _read_classes(
    labels: pd.Series, text: pd.Series, counts: pd.Series, is_case_sensitive: bool
) -> Targets:
    limits.check_limit(len(counts), limits.MAX_CLASSES, "classes", "Check `target`, or merge some.")
    is_labeled = text.isin(counts.index).to_numpy()
    notes = _describe_unlabeled(is_labeled)
    merged = {s: s for s in counts.index} if is_case_sensitive else _merge_spellings(counts)
    notes += [f"The label {s!r} is read as {name!r}." for s, name in merged.items() if s != name]
    names = sorted(dict.fromkeys(merged[spelling] for spelling in counts.index), key=_get_sort_key)
    if len(names) < 2:
        raise RisanError(
            f"The labels hold one class, {format_names(names)}, in {counts.sum():,} rows; at least "
            "two are needed. Check `target`."
        )
    indices = {spelling: names.index(name) for spelling, name in merged.items()}
    is_first = ~text.duplicated()
    raw_labels = dict(zip(text[is_first], labels[is_first], strict=True))
    classes = [_to_native_label(raw_labels[name], name) for name in names]
    return Targets(text[is_labeled].map(indices).to_numpy("int32"), classes, is_labeled, notes)


def read_targets(
    labels: Any,
    task: str | None = None,
    decimal_separator: str = "",
    na_labels: str | None = None,
    is_case_sensitive: bool = False,
) -> Targets:
    """Infer the classes, in the user's spelling, or else parse the labels as regression targets."""
    if task not in (None, *TASKS):
        raise make_unknown_choice_error("task", task, TASKS)
    if not (isinstance(labels, pd.Series) and isinstance(labels.dtype, pd.StringDtype)):
        labels = pd.Series(np.asarray(labels, object) if isinstance(labels, pd.Series) else labels)
        labels = labels.infer_objects()
    text = to_text(labels).str.strip()
    values = parse_numbers_inferring_separator(labels, decimal_separator or ".")[0]
    is_labeled = ~text.isin(_EMPTY_LABELS).to_numpy()
    is_numeric = not np.isinf(values).any() and len(np.unique(values[np.isfinite(values)])) > 1
    if task == "regression" or (is_numeric and na_labels != "class"):
        is_labeled = ~np.isnan(values)
    notes = _describe_unlabeled(is_labeled)

    if task == "regression" or (task is None and _is_continuous(values[is_labeled])):
        if np.isinf(values).any():
            examples = format_names(text[np.isinf(values)].unique(), 3)
            raise RisanError(f"Regression needs a number in every label. Received: {examples}.")
        if task is None:
            notes.append("The target is continuous, so this is regression (overrule with `task`).")
        return Targets(values[is_labeled].astype("float32"), None, is_labeled, notes)

    counts = text[is_labeled].value_counts()
    if task is None and len(counts) > max(_MAX_DISCRETE_VALUES, counts.sum() / 2):
        raise RisanError(
            f"The target has {len(counts):,} distinct values in {counts.sum():,} rows, such as "
            f"{format_names(counts.index, 2)}, so it cannot be a class. Name the label column "
            "with `target`."
        )
    if not is_case_sensitive:
        counts = counts.drop(_find_missing_spellings(counts, na_labels))
    return _read_classes(labels, text, counts, is_case_sensitive)


def match_targets(
    labels: Any,
    classes: Sequence[Any] | None,
    decimal_separator: str = "",
    na_labels: str | None = None,
) -> Targets:
    """Parse new labels for known `classes`: None for regression, empty to infer them."""
    if classes is None or not len(classes):
        task = "regression" if classes is None else "classification"
        return read_targets(labels, task, decimal_separator, na_labels)
    text = to_text(pd.Series(labels)).str.strip()
    exact = {str(label).strip(): index for index, label in enumerate(classes)}
    normalized: dict[str, list[int]] = defaultdict(list)
    for name, index in exact.items():
        normalized[normalize_text(name)].append(index)

    def find_index(spelling: str) -> int:
        matches = normalized.get(normalize_text(spelling), [])
        return exact.get(spelling, matches[0] if len(matches) == 1 else -1)

    indices = {spelling: find_index(spelling) for spelling in text.unique()}
    unmatched = [spelling for spelling, index in indices.items() if index < 0]
    if unknown_labels := [s for s in unmatched if normalize_text(s) not in MISSING_VALUES]:
        raise _make_unknown_label_error(unknown_labels, classes, "Correct or remove those rows.")
    y = text.map(indices).to_numpy("int32")
    if (y < 0).all():
        raise RisanError("No row has a label. Use `risan predict` for unlabeled data.")
    return Targets(y[y >= 0], list(classes), y >= 0, _describe_unlabeled(y >= 0))
