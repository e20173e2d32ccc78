"""A run from another model's scores: a file, a DataFrame, an array, or `predict_proba`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from keras_risan.data.dataset import Dataset
from keras_risan.data.labels import read_targets, to_label_vector
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import Source, describe_source, load_dataset, read_frame
from keras_risan.data.splits import Split, create_split
from keras_risan.data.time_order import describe_time_split
from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.cells import normalize_text
from keras_risan.inputs.table.names import match_column
from keras_risan.inputs.table.score import ScoreColumn, parse_scores
from keras_risan.predictors.external import ScoresPredictor
from keras_risan.predictors.pipeline import build_pipeline
from keras_risan.selection.operating_point import PER_CLASS, OperatingPoint
from keras_risan.utils.errors import RisanError, format_names, make_unknown_choice_error
from keras_risan.utils.types import Array
from keras_risan.workflows import estimator_scores, external_runs
from keras_risan.workflows.external_runs import NewRunRequest
from keras_risan.workflows.run import Run
from keras_risan.workflows.write_results import score_rows

SCORE_TYPES = ("probabilities", "logits")
_SCORE_PREFIX = "p_"
_LABEL_NAMES = ("label", "target", "y_true", "truth")
_GUARANTEE_TEST_SHARE = 0.1
_MIN_TEST_ROWS = 100


def _name_array_columns(
    scores: Array, y: Any, classes: Sequence[Any], positive: Any
) -> tuple[list[Any], list[str]]:
    """Return the classes of a matrix of scores, and a name for each of its columns."""
    class_count = max(2, scores.shape[1])
    if not classes:
        classes = read_targets(to_label_vector(y, len(scores)), "classification").classes or ()
        if len(classes) < class_count and {*map(str, classes)} <= {*map(str, range(class_count))}:
            classes = range(class_count)
    if len(classes) != class_count:
        raise RisanError(
            f"The scores have {class_count} classes, and the labels {len(classes)}: "
            f"{format_names(classes)}. Name all of them, in the scores' order, with `classes`."
        )
    scored = classes if scores.shape[1] > 1 else [classes[-1] if positive is None else positive]
    return list(classes), [f"{_SCORE_PREFIX}{label}" for label in scored]


def _choose_target(frame: pd.DataFrame | None, y: Any, target: str | None) -> str:
    if y is None and frame is None:
        raise RisanError("The data has no labels. Pass `(x, y)`, or the labels after the scores.")
    if y is None and frame is not None:
        named = (
            match_column(name, frame.columns) for name in ([target] if target else _LABEL_NAMES)
        )
        return str(next(filter(None, named), target or frame.columns[-1]))
    target = target or str(getattr(y, "name", None) or _LABEL_NAMES[0])
    while frame is not None and target in frame.columns:
        target += "_"
    return target


def _set_classes(data: Dataset, classes: Sequence[Any]) -> Dataset:
    """Return `data` with `classes`, which must include every label."""
    indices = {normalize_text(str(label)): index for index, label in enumerate(classes)}
    indices |= {str(label): index for index, label in enumerate(classes)}
    labels = [str(label) for label in data.classes or ()]
    codes = np.array([indices.get(name, indices.get(normalize_text(name), -1)) for name in labels])
    if (codes < 0).any():
        raise make_unknown_choice_error("label", labels[codes.argmin()], classes)
    return replace(data, y=codes.astype("int32")[data.y], classes=list(classes))


def _get_score_columns(schema: InputSchema) -> list[ScoreColumn]:
    return [column for column in schema.columns if isinstance(column, ScoreColumn)]


def _find_absent_classes(data: Dataset, columns: Sequence[ScoreColumn]) -> list[Any]:
    """Return the classes that have a score column and occur in no label."""
    assert data.frame is not None and data.classes is not None
    names = [column.name for column in columns]
    first_label = str(data.classes[0])
    start = normalize_text(names[0]).rfind(normalize_text(first_label))
    if len(names) == 1 or start < 0:
        return []
    prefix, suffix = names[0][:start], names[0][start + len(first_label) :]
    others = [
        n for n in data.frame if n not in names and n.startswith(prefix) and n.endswith(suffix)
    ]
    scores = {name: parse_scores(data.frame[name]) for name in others}
    if columns[0].score_format == "logit":
        others = [name for name in others if (prefix or suffix) and np.isfinite(scores[name]).any()]
    else:  # The other columns are classes only if they hold the missing probability.
        others = [name for name in others if np.mean(np.abs(scores[name] - 0.5) <= 0.5) > 0.9]
        totals = sum(parse_scores(data.frame[name]) for name in names)
        extended_totals = totals + sum(scores[name] for name in others)
        if np.nansum(np.abs(extended_totals - 1)) >= np.nansum(np.abs(totals - 1)) / 2:
            return []
    labels = [name.removeprefix(prefix).removesuffix(suffix) for name in others]
    is_integer = isinstance(data.classes[0], int)
    return [int(label) if is_integer and label.isdecimal() else label for label in labels]


def _infer_schema(
    data: Dataset, point: OperatingPoint, names: Sequence[str] | None, positive: Any
) -> InputSchema:
    assert data.frame is not None and data.classes is not None
    subgroup_columns = [point.per] if point.per not in (None, PER_CLASS) else []
    table = data.schema
    # A column of distinct scores can be mistaken for an id.
    id_column, group_column = (
        None if name is None or (names and match_column(name, names)) else name
        for name in (table.id_column, table.group_column)
    )
    return InputSchema.from_score_columns(
        data.frame,
        data.classes,
        names,
        positive,
        subgroup_columns,
        table.target,
        id_column,
        group_column,
    )


def _set_score_type(schema: InputSchema, score_type: str | None) -> InputSchema:
    if score_type is None:
        return schema
    if score_type not in SCORE_TYPES:
        raise make_unknown_choice_error("score type", score_type, SCORE_TYPES)
    scores = _get_score_columns(schema)
    probability: Any = "probability" if len(scores) > 1 else "binary_probability"
    score_format: Any = "logit" if score_type == "logits" else probability
    columns = [replace(column, score_format=score_format) for column in scores]
    return replace(schema, columns=[*columns, *schema.columns[len(scores) :]])


def _split_scores(data: Dataset, point: OperatingPoint, seed: int) -> Split:
    if not point.rate:
        return create_split(data, seed)
    if data.times is not None:  # The latest rows certify.
        return create_split(data, seed, certification_share=0.5)
    # Every calibration row certifies, so the test set is kept small.
    share = float(np.clip(_MIN_TEST_ROWS / len(data), _GUARANTEE_TEST_SHARE, 0.2))
    split = create_split(data, seed, test=False, certification_share=share)
    return replace(split, test=split.certification, certification=split.test)


def _calibrate_table(
    table: Source,
    source: Source,
    request: NewRunRequest,
    options: ReadOptions,
    names: Sequence[str] | None,
    score_type: str | None,
    positive: Any,
) -> Run:
    point = request.calibration.point
    data = load_dataset(table, replace(options, task="classification"))
    if data.frame is None or not data.schema.features:
        raise RisanError("The scores must be a table with a column per class, and a label column.")
    data = _set_classes(data, request.classes or data.classes or ())
    schema = _infer_schema(data, point, names, positive)
    if not (names or request.classes) and (
        absent := _find_absent_classes(data, _get_score_columns(schema))
    ):
        data = _set_classes(data, [*(data.classes or ()), *absent])
        schema = _infer_schema(data, point, names, positive)
    schema, classes = _set_score_type(schema, score_type), list(data.classes or ())
    point = point.resolve(classes)
    # Equal scores do not show that two rows are copies: rounding and trees produce many.
    data = replace(data, x=schema.encode(data.frame), schema=schema, links_duplicates=False)
    if data.times is not None:
        data = data.with_notes(describe_time_split(data))
    split = _split_scores(data, point, request.seed)
    indices = split.development
    predictor = ScoresPredictor(schema, classes)
    pipeline = build_pipeline(schema, predictor, data.x, data.y, indices, indices, False)
    calibration = score_rows(pipeline, data, split, indices)
    columns = _get_score_columns(schema)
    option = "positive" if len(columns) == 1 else "classes"
    external_runs.check_class_order(calibration, classes, True, option)
    kind = "logits" if columns[0].score_format == "logit" else "probabilities"
    pairs = [f"{column.name} -> {classes[column.class_index]}" for column in columns]
    data = data.with_notes(
        f"The label is {schema.target!r}. The scores are {kind}, matched to classes as "
        f"{format_names(pairs, 20)}."
    )
    return external_runs.write_external_run(
        request, describe_source(source), data, split, pipeline, point, calibration, "softmax"
    )


def _calibrate_matrix(
    scores: Array,
    y: Any,
    frame: pd.DataFrame | None,
    source: Source,
    request: NewRunRequest,
    score_type: str | None,
) -> Run:
    options, positive = request.calibration.read_options, request.calibration.point.positive
    target = _choose_target(frame, y, options.target)
    labels = y if frame is None or y is not None else frame.get(target)
    if labels is None:
        raise make_unknown_choice_error("column", target, [] if frame is None else frame.columns)
    classes, names = _name_array_columns(scores, labels, request.classes, positive)
    table = estimator_scores.build_score_frame(scores, names, frame, y, target)
    options = replace(
        options, target=target, columns=dict.fromkeys(names, "number") | dict(options.columns)
    )
    positive = names[0].removeprefix(_SCORE_PREFIX)
    request = replace(request, classes=classes)
    return _calibrate_table(table, source, request, options, names, score_type, positive)


def calibrate_scores(
    scores: Any, y: Any, request: NewRunRequest, names: Sequence[str] | None, score_type: str | None
) -> Run:
    """Return a new run for a table or an array of scores. `y` holds any separate labels."""
    if isinstance(scores, tuple) and len(scores) == 2 and y is None:
        scores, y = scores
    options = request.calibration.read_options
    is_path = isinstance(scores, str | os.PathLike)
    if isinstance(y, str | os.PathLike):
        raise RisanError(f"The scores and their labels must be in one table. Received also: {y}.")
    has_positions = estimator_scores.has_unnamed_columns(scores)
    if not (is_path or isinstance(scores, pd.DataFrame)) or (has_positions and y is not None):
        matrix = estimator_scores.to_score_matrix(scores)
        return _calibrate_matrix(matrix, y, None, None, request, score_type)
    if (frame := read_frame(scores, options)) is None:
        raise RisanError(
            f"Expected a run directory, a .keras file or a table of scores. Received: {scores}."
        )
    options = replace(options, target=_choose_target(frame, y, options.target))
    if y is not None:
        frame = frame.assign(**{str(options.target): to_label_vector(y, len(frame))})
    options = replace(options, columns=dict.fromkeys(names or (), "number") | dict(options.columns))
    positive = request.calibration.point.positive
    return _calibrate_table(frame, scores, request, options, names, score_type, positive)


def calibrate_estimator(estimator: Any, source: Source, request: NewRunRequest) -> Run:
    """Return a new run for the scores that `estimator` gives to the labeled rows of `source`."""
    options = request.calibration.read_options
    x, y, frame = estimator_scores.read_estimator_inputs(source, options)
    target = _choose_target(frame, y, options.target)
    scores = estimator_scores.compute_estimator_scores(estimator, x, [target, options.group_column])
    classes = request.classes or estimator_scores.get_estimator_classes(estimator)
    request = replace(request, classes=classes)
    run = _calibrate_matrix(scores, y, frame, source, request, "probabilities")
    run.estimator = estimator
    return run
