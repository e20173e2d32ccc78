"""Tables of scores from arrays, and from any object with `predict_proba`."""

import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_risan.data.labels import to_label_vector
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import Source, open_source, read_frame
from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.names import match_column, match_columns
from keras_risan.inputs.table.score import ScoreColumn
from keras_risan.predictors.external import SCORES_KIND
from keras_risan.utils.errors import RisanError, format_names
from keras_risan.utils.types import Array, Json


def get_estimator_classes(estimator: Any) -> list[Any]:
    return list(np.asarray(getattr(estimator, "classes_", ())).tolist())


def require_matching_estimator(estimator: Any, pipeline_record: Json) -> None:
    """Raise unless `estimator` can supply the scores of the run that stores `pipeline_record`."""
    predictor = pipeline_record["predictor"]
    if predictor["kind"] != SCORES_KIND:
        raise RisanError("`model` applies only to a run of another model's scores.")
    if not hasattr(estimator, "predict_proba"):
        raise RisanError(
            f"`model` must have a predict_proba method. Received: {type(estimator).__name__}."
        )
    classes, expected = get_estimator_classes(estimator), predictor["classes"]
    if classes and [*map(str, classes)] != [*map(str, expected)]:
        raise RisanError(
            f"`model` must have the run's classes, {format_names(expected)}. "
            f"Received: {format_names(classes)}."
        )


def has_unnamed_columns(scores: Any) -> bool:
    """Return whether `scores` is a DataFrame that merely wraps an array."""
    return isinstance(scores, pd.DataFrame) and isinstance(scores.columns, pd.RangeIndex)


def to_score_matrix(scores: Any) -> Array:
    """Return `scores` as a float64 matrix with one row per example."""
    try:
        values = np.asarray(scores, float)
    except (TypeError, ValueError) as error:
        raise RisanError(
            "Expected a run, a scores file, an array of scores, a Keras classifier or an object "
            f"with predict_proba. Received: {type(scores).__name__}."
        ) from error
    if values.ndim not in (1, 2) or not values.size:
        raise RisanError(f"Expected scores of shape (rows, classes). Received: {values.shape}.")
    return values.reshape(len(values), -1)


def read_estimator_inputs(
    source: Source, options: ReadOptions
) -> tuple[Any, Any, pd.DataFrame | None]:
    """Return the inputs as the estimator takes them, any separate labels, and any table."""
    x, y = source if isinstance(source, tuple) else (source, None)
    if isinstance(x, str | os.PathLike):
        if (frame := read_frame(x, options)) is not None:
            # The estimator was most likely fitted on the types that pandas infers.
            text = io.StringIO(frame.to_csv(index=False))
            return pd.read_csv(text, skip_blank_lines=False), y, frame
        opened = open_source(x, options)
        if not hasattr(opened, "x"):
            raise RisanError(f"Load the inputs of {x} yourself, and pass them as an array.")
        x, y = opened.x, getattr(opened, "y", None)
    is_table = isinstance(x, pd.DataFrame)
    return x, y, x.rename(columns=str).reset_index(drop=True) if is_table else None


def compute_estimator_scores(estimator: Any, x: Any, other_columns: Sequence[str | None]) -> Array:
    """Return `predict_proba` of `x`, leaving out the columns of a table that are not features."""
    if isinstance(x, pd.DataFrame):
        names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
        matches = match_columns(names, x.columns)
        if names and None not in matches.values():
            x = x[list(matches.values())].set_axis(names, axis=1)
        else:
            others = (match_column(name, x.columns) for name in other_columns if name)
            x = x.drop(columns=[name for name in others if name is not None])
    try:
        scores = estimator.predict_proba(x)
    except ValueError as error:
        cause = " ".join(str(error).split())[:250]
        raise RisanError(f"{type(estimator).__name__}.predict_proba failed: {cause}") from error
    return to_score_matrix(scores)


def build_score_frame(
    scores: Array, names: Sequence[str], frame: pd.DataFrame | None, y: Any, target: str
) -> pd.DataFrame:
    """Return the columns of `frame`, then `scores` as `names`, then `y` as `target` if given."""
    if scores.shape[1] != len(names):
        raise RisanError(
            f"Expected scores of shape (rows, {len(names)}). Received: {scores.shape}."
        )
    table = pd.DataFrame(scores, columns=list(names))
    if frame is not None:
        table = pd.concat([frame.drop(columns=list(names), errors="ignore"), table], axis=1)
    return table if y is None else table.assign(**{target: to_label_vector(y, len(table))})


def _prepare_scores(source: Source, names: Sequence[str]) -> Source:
    """Return `source` for a run of scores. Raise if it looks like the inputs of their model."""
    x, *labels = source if isinstance(source, tuple) else (source,)
    x = x.to_numpy() if has_unnamed_columns(x) else x
    if isinstance(x, pd.DataFrame):
        has_scores = any(match_columns(names, x.columns).values())
    else:
        has_scores = getattr(x, "shape", ())[1:] in ((), (len(names),))
    if not has_scores:
        raise RisanError(
            f"The run takes the scores {format_names(names)}. Received: data of shape {x.shape}. "
            "To give it a model's inputs, open it with kr.load(run, model=estimator)."
        )
    return (x, *labels) if labels else x


def convert_to_scores(
    estimator: Any, source: Source, schema: InputSchema, options: ReadOptions
) -> Source:
    """Return the estimator's scores for `source`; or `source`, if it needs no estimator."""
    names = [column.name for column in schema.features if isinstance(column, ScoreColumn)]
    if estimator is None:
        return _prepare_scores(source, names) if names else source
    x, y, frame = read_estimator_inputs(source, options)
    if frame is not None and None not in match_columns(names, frame.columns).values():
        return source
    target = options.target or schema.target
    assert target is not None
    scores = compute_estimator_scores(estimator, x, [target, options.group_column])
    if len(names) == 1 and scores.shape[1] == 2:
        scores = scores[:, [getattr(schema.features[0], "class_index", 1)]]
    return build_score_frame(scores, names, frame, y, target)
