"""A new run around a model that was trained elsewhere: the steps that all such models share."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from keras_risan.data.dataset import Dataset
from keras_risan.data.splits import Split
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.runs import directory as layout
from keras_risan.runs.format import build_config
from keras_risan.runs.score_store import CALIBRATE, CERTIFY, TEST
from keras_risan.selection.assumptions import require_unrefuted_guarantee
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy, compute_passed_mask
from keras_risan.selection.scores import LabeledScores
from keras_risan.utils.errors import RisanError, format_names, format_option
from keras_risan.utils.files import remove_path, write_json
from keras_risan.utils.types import Json, PathLike
from keras_risan.workflows import write_results
from keras_risan.workflows.recalibrate import CalibrationRequest
from keras_risan.workflows.run import Run

logger = logging.getLogger(__name__)

CERTIFICATION_SHARE = 0.75  # Of the rows that are not test rows. Nothing is trained on the rest.
_MIN_ACCURACY_GAIN = 0.2
_MIN_REORDERED_ACCURACY = 0.7


@dataclass(frozen=True)
class NewRunRequest:
    """The arguments of `calibrate` for a model that has no run yet."""

    calibration: CalibrationRequest
    out: PathLike | None
    classes: Sequence[Any]
    seed: int


def check_class_order(
    rows: LabeledScores, classes: Sequence[Any], is_strict: bool, option: str = "classes"
) -> list[str]:
    """Return a warning if another order of the classes explains the labels far better.

    With `is_strict`, raise instead if that order also gives a usable model.
    """
    decisions = Policy().decide(rows.scores)
    passed = compute_passed_mask(decisions)
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (decisions.guess[passed], rows.y[passed]), 1)
    outputs, labels = linear_sum_assignment(counts, maximize=True)
    row_count = max(counts.sum(), 1)
    accuracy, best_accuracy = (
        np.trace(counts) / row_count,
        counts[outputs, labels].sum() / row_count,
    )
    # A model that favors one output gains from any order that gives that output the largest class.
    baseline = max(accuracy, counts.sum(axis=0).max() / row_count)
    noise = 3 / np.sqrt(row_count)
    if best_accuracy - accuracy < max(_MIN_ACCURACY_GAIN, noise) or best_accuracy <= baseline:
        return []
    order = [classes[index] for index in labels]
    remedy = format_option("classes", [str(label) for label in order])
    message = (
        f"Read as {format_names(classes, 12)}, the model's outputs match {accuracy:.0%} of the "
        f"labels; read as {format_names(order, 12)}, they match {best_accuracy:.0%}. "
        + (f"Give their order with {remedy}." if option == "classes" else f"Check `{option}`.")
    )
    if is_strict and best_accuracy >= _MIN_REORDERED_ACCURACY:
        raise RisanError(message)
    return [f"Warning: {message}"]


def write_external_run(
    request: NewRunRequest,
    source: Json,
    data: Dataset,
    split: Split,
    pipeline: SelectivePipeline,
    point: OperatingPoint,
    calibration: LabeledScores,
    method: str,
) -> Run:
    """Fit the policy on the development rows' scores, `calibration`, and write the run."""
    store = write_results.build_score_store(
        data, split, pipeline, calibration, split.development, CALIBRATE
    )
    certification = store.select_role(CERTIFY) if len(split.certification) else None
    pipeline = pipeline.calibrate(point, calibration, certification)
    test = store.select_role(TEST)
    require_unrefuted_guarantee(pipeline.policy, test, data.classes, pipeline.subgroups)
    settings = {
        "point": pipeline.policy.point.to_json(),
        "read_options": asdict(request.calibration.read_options),
        "method": method,
        "seed": request.seed,
    }
    config = build_config(source, data, settings, None, data.notes, data.warnings)
    for note in data.notes:
        logger.info(note)
    if request.calibration.dry_run:
        return write_results.stage_first_version(
            Path(request.out or ""), config, pipeline, store, []
        )
    with layout.create_run_directory(request.out, Path(source["name"]).stem) as directory:
        try:
            write_results.save_pipeline(directory, pipeline)
            write_json(directory / layout.CONFIG_FILE, config)
            staged = write_results.stage_first_version(directory, config, pipeline, store, [])
            return write_results.write_first_version(
                staged, data, split, request.calibration.export
            )
        except BaseException:
            # There is no training to resume, and the directory was empty.
            for path in directory.glob("[!.]*"):
                remove_path(path)
            raise
