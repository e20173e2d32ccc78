"""`risan calibrate`: a new operating point for a run, or abstention for any other model."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import Source
from keras_risan.runs.directory import require_new_directory
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.utils.errors import RisanError, make_parameter_error
from keras_risan.utils.progress import forward_logs
from keras_risan.utils.types import Json, MessageCallback, PathLike
from keras_risan.workflows.calibrate_scores import calibrate_estimator, calibrate_scores
from keras_risan.workflows.external_runs import NewRunRequest
from keras_risan.workflows.recalibrate import CalibrationRequest, recalibrate_run
from keras_risan.workflows.run import Run, load

_MODEL_SUFFIXES = (".keras", ".h5", ".hdf5")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")


def _reject_options(options: Json, subject: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise RisanError(f"`{name}` does not apply to {subject}.")


def _get_path(run_or_model: Any) -> Path | None:
    is_path = isinstance(run_or_model, str | os.PathLike)
    return Path(run_or_model).expanduser() if is_path else None


def _calibrate_new_model(
    model: Any, data: Source, request: NewRunRequest, score_options: Json
) -> Run:
    path, keras = _get_path(model), sys.modules.get("keras")
    suffix = path.suffix.lower() if path else ""
    if suffix in _PICKLE_SUFFIXES:
        raise RisanError(
            f"{path} is a pickle, which runs code when loaded. Load it yourself and pass the object "
            "to kr.calibrate, or write its scores to a CSV file."
        )
    is_keras_model = suffix in _MODEL_SUFFIXES or bool(keras and isinstance(model, keras.Model))
    if not (is_keras_model or hasattr(model, "predict_proba")):
        return calibrate_scores(model, data, request, *score_options.values())
    _reject_options(score_options, "a model; it is for a table or an array of scores")
    if data is None:
        raise RisanError("Give labeled data that the model was not trained on, after the model.")
    if not is_keras_model:
        return calibrate_estimator(model, data, request)
    from keras_risan.models.loading import load_model
    from keras_risan.workflows.calibrate_keras import calibrate_keras_model

    return calibrate_keras_model(load_model(path) if path else model, data, request)


def calibrate(
    run_or_model: Any,
    data: Source = None,
    *,
    out: PathLike | None = None,
    d: float | None = None,
    coverage: float | None = None,
    max_error: float | None = None,
    max_miss: float | None = None,
    costs: Mapping[str, Any] | None = None,
    delta: float | None = None,
    positive: Any = None,
    label_noise: float | None = None,
    rule: Literal["calibrated", "raw"] | None = None,
    per: str | None = None,
    decisions: PathLike | pd.DataFrame | None = None,
    dry_run: bool = False,
    export: bool = True,
    classes: Sequence[Any] | None = None,
    score_columns: Sequence[str] | None = None,
    score_type: Literal["probabilities", "logits"] | None = None,
    target: str | None = None,
    group: str | None = None,
    split_by: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    na_labels: str | None = None,
    data_dir: str | None = None,
    seed: int | None = None,
    say: MessageCallback | None = None,
) -> Run:
    """Set an operating point without training, and write the next serving version.

    Give at most one of `d`, `coverage`, `max_error`, `max_miss` and `costs`. Without one, a run
    keeps its goal. A run changes completely or not at all.

    Args:
        run_or_model: A run, which is updated in place. Or what becomes the new run `out`: a Keras
            classifier or its file, a fitted `AbstainingModel`, any object with `predict_proba`, or
            scores in a file, a DataFrame or an array.
        data: Labeled rows that the model was not trained on; a run can use its stored scores
            instead. For scores without a label column, the labels.
        out: The new run directory; by default one under `runs/`.
        d: The cost of abstaining, where an error costs 1.
        coverage: The share of rows to answer.
        max_error: A guaranteed bound on the error rate of the answered rows.
        max_miss: A guaranteed bound on the share of `positive` rows answered incorrectly.
        costs: The costs "miss", "false-alarm" and "review".
        delta: The probability that a guarantee fails; 0.05 by default.
        positive: The class that must not be missed, and the class of a single score column.
        label_noise: The share of the labels that is wrong at random.
        rule: "calibrated", or "raw" for the method's native rule.
        per: "class" or a column; `max_error` then holds in each of its subgroups at once.
        decisions: The output of `predict`, when only its abstained and spot-checked rows have
            labels. Rows are then weighted by their probability of being labeled.
        dry_run: Return the result in memory, and write nothing.
        export: Whether to write the SavedModel.
        classes: The labels in the order of the model's outputs, if that is not sorted order.
        score_columns: The columns that hold the scores, if their names do not show it.
        score_type: Whether the scores are "probabilities" or "logits"; by default inferred.
        target: The label column; by default that of training, or the last.
        group: A column whose equal values mark dependent rows.
        split_by: A date column that orders the rows.
        columns: Column kinds that override inference, for a new run.
        encoding: The text encoding of a file, if it is not detected.
        na_labels: Whether labels such as `NA` are "missing" or a "class".
        data_dir: The directory of the built-in data sets' files.
        seed: Seeds the split of a new run.
        say: Receives progress messages, such as `print`.

    Returns:
        The updated run, or the new one.

    Raises:
        RisanError: If an argument is invalid, or does not apply to `run_or_model`.
        GuaranteeError: If the rows were selected by the model's own decisions, or the test rows
            refute the guarantee. Nothing is written.

    Example:
        `kr.calibrate(classifier, (x_held_out, y_held_out), max_error=0.05, out="runs/fraud")`
    """
    if d is not None and np.size(d) != 1:
        raise make_parameter_error("d", "one cost, since calibration trains nothing", d)
    if seed is not None and not 0 <= seed < 2**32:
        raise make_parameter_error("seed", "in [0, 2**32)", seed)
    point_options: Json = {
        "d": None if d is None else float(np.ravel(d)[0]),
        "coverage": coverage,
        "max_error": max_error,
        "max_miss": max_miss,
        "costs": costs,
        "delta": delta,
        "positive": positive,
        "label_noise": label_noise,
        "rule": rule,
        "per": per,
    }
    point_options = {name: value for name, value in point_options.items() if value is not None}
    OperatingPoint(**point_options)  # Invalid values fail before any file is read.
    read_options = ReadOptions(
        target=target,
        columns=dict(columns or {}),
        group=group,
        split_by=split_by,
        data_dir=data_dir and os.path.abspath(os.path.expanduser(data_dir)),
        encoding=encoding,
        na_labels=na_labels,
    )
    request = CalibrationRequest(point_options, read_options, dry_run, export)
    labels = [] if classes is None else [np.asarray(label).item() for label in classes]
    score_options = {"score_columns": score_columns, "score_type": score_type}
    path = _get_path(run_or_model)
    with forward_logs(say):
        if path is None or not (path.is_dir() or not (path.exists() or path.suffix)):
            _reject_options({"decisions": decisions}, "a model that has no run yet")
            require_new_directory(out)
            new_run = NewRunRequest(request, out, labels, seed or 0)
            return _calibrate_new_model(run_or_model, data, new_run, score_options)
        run = load(run_or_model)
        if out is not None:
            raise RisanError("A run is calibrated in place. Copy its directory instead of `out`.")
        fixed_options = {"classes": labels or None, "columns": columns or None, "seed": seed}
        _reject_options(fixed_options | score_options, "an existing run")
        if data is None:
            data_options = {"target": target, "group": group, "split_by": split_by}
            _reject_options(data_options, "a run's stored scores; give new data too")
        return recalibrate_run(run, data, request, decisions)
