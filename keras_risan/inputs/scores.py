"""The adapter for another model's scores, and the matching of score columns to classes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_risan.inputs.table.adapter import TableAdapter
from keras_risan.inputs.table.cells import normalize_text
from keras_risan.inputs.table.names import find_column, split_words
from keras_risan.inputs.table.score import (
    PROBABILITY_TOLERANCE,
    ScoreColumn,
    ScoreFormat,
    parse_scores,
)
from keras_risan.utils.errors import RisanError, format_names, make_unknown_choice_error
from keras_risan.utils.types import Array

if TYPE_CHECKING:
    from keras_risan.inputs.schema import InputSchema

_SCORE_WORDS = {"p", "prob", "proba", "probability", "score", "logit", "logits", "risk"}
_SAMPLE_SIZE = 1_000


def _get_key(name: object) -> str:
    return re.sub(r"[\s_]+", "_", normalize_text(str(name)))


def _is_numeric(cells: pd.Series) -> bool:
    values = parse_scores(cells.iloc[:_SAMPLE_SIZE])
    return bool(np.isfinite(values).sum() > 0.5 * (~np.isnan(values)).sum())


def _group_by_affixes(names: Sequence[str], labels: Sequence[Any]) -> list[dict[int, str]]:
    """Return, for each prefix and suffix around a label in `names`, the column of each class."""
    groups: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    is_case_distinct = len({_get_key(label) for label in labels}) < len(labels)
    get_key = str if is_case_distinct else _get_key
    keys = [get_key(label) for label in labels]
    for name in names:
        text = get_key(name)
        for index, key in enumerate(keys):
            for prefix, found, suffix in {text.rpartition(key), text.partition(key)}:
                if found and not suffix[:1].isalnum():
                    groups[prefix, suffix][index] = name
    return list(groups.values())


def _match_classes(names: Sequence[str], classes: Sequence[Any]) -> dict[int, str] | None:
    """Return the column of each class, if exactly one set of `names` is named by the labels."""
    complete = [group for group in _group_by_affixes(names, classes) if len(group) == len(classes)]
    complete = list({tuple(sorted(group.items())): group for group in complete}.values())
    if len(complete) > 1:
        examples = format_names(sorted(group[0] for group in complete))
        raise RisanError(
            f"Several sets of columns are named by the classes, such as {examples}. "
            "Choose one set with `score_columns`."
        )
    return complete[0] if complete else None


def _match_positive_class(
    names: Sequence[str], classes: Sequence[Any], positive: Any
) -> dict[int, str]:
    named = [
        (index, name)
        for group in _group_by_affixes(names, classes)
        for index, name in group.items()
    ]
    if positive is None:
        raise RisanError(
            f"Cannot match the numeric columns ({format_names(names) or 'none'}) to the classes "
            f"{format_names(classes)}. Name a column by each class, with or without a common prefix "
            f"as in 'p_{classes[0]}', or list them in the order of the classes in `score_columns`."
            + (" For a single column, name its class with `positive`." if len(classes) == 2 else "")
        )
    labels = [str(label) for label in classes]
    matches = [index for index, label in enumerate(labels) if label == str(positive)] or [
        index for index, label in enumerate(labels) if _get_key(label) == _get_key(positive)
    ]
    if not matches:
        raise make_unknown_choice_error("positive class", positive, labels)
    candidates = list(names)
    if len(candidates) > 1:
        candidates = [name for name in names if _SCORE_WORDS.intersection(split_words(name))]
    if len(candidates) != 1:
        raise RisanError(
            f"Expected one column of scores for the class {str(positive)!r}. Received the numeric "
            f"columns {format_names(names) or 'none'}. Name it in `score_columns`."
        )
    # A column such as `p_ok` scores the class in its name, whichever class is positive.
    words = split_words(candidates[0])
    indices = [
        index
        for index, name in named
        if name == candidates[0] and words[1:] == split_words(labels[index]) != []
        if not labels[index].isdecimal()
    ]
    return {(indices or matches)[0]: candidates[0]}


def _infer_score_format(values: Array) -> ScoreFormat:
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise RisanError("The score columns hold no numbers.")
    # Logits are rarely all within [0, 1]. A few invalid rows do not change the decision.
    if (np.abs(finite - 0.5) > 0.5 + PROBABILITY_TOLERANCE).mean() > 0.02:
        return "logit"
    return "probability" if values.shape[1] > 1 else "binary_probability"


def infer_score_columns(
    frame: pd.DataFrame,
    classes: Sequence[Any],
    score_columns: Sequence[str] | None = None,
    positive: Any = None,
) -> list[ScoreColumn]:
    """Return a `ScoreColumn` per class in class order, or one for two classes.

    Args:
        frame: The calibration rows, without the target. Its column names are strings.
        classes: The labels.
        score_columns: The columns to use. Unless named by the labels, they are in class order.
        positive: The class of a single score column.
    """
    if score_columns:
        names = [find_column(name, frame.columns) for name in score_columns]
    else:
        names = [str(name) for name, cells in frame.items() if _is_numeric(cells)]
    matches = _match_classes(names, classes)
    if matches is None and score_columns and len(set(names)) == len(classes):
        matches = dict(enumerate(names))
    if matches is None:
        matches = _match_positive_class(names, classes, positive if len(classes) == 2 else None)
    matches = dict(sorted(matches.items()))
    values = np.column_stack([parse_scores(frame[name]) for name in matches.values()])
    score_format = _infer_score_format(values)
    return [ScoreColumn(name, index, score_format) for index, name in matches.items()]


class ScoresAdapter(TableAdapter):
    """Encodes a DataFrame by column name, or an array of scores in the order of the classes."""

    def convert_to_frame(self, schema: "InputSchema", data: Any) -> pd.DataFrame:
        columns = [column for column in schema.features if isinstance(column, ScoreColumn)]
        values = np.asarray(data)
        values = values[:, None] if values.ndim == 1 else values
        if values.shape[1:] != (len(columns),):
            raise RisanError(
                f"Expected scores of shape (rows, {len(columns)}). Received: {np.shape(data)}."
            )
        return pd.DataFrame(values, columns=[column.name for column in columns])
