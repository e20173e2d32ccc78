"""Compute a run's metrics, and write them with its report and its next serving version."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_risan.data.dataset import Dataset
from keras_risan.data.splits import Split, attach_labels
from keras_risan.explanation.feature_attribution import BACKGROUND_ROW_COUNT
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.runs import directory as layout
from keras_risan.runs.examples import Examples
from keras_risan.runs.format import write_pipeline_record
from keras_risan.runs.score_store import CERTIFY, TEST, ScoreStore
from keras_risan.runs.transaction import SERVING_DIRECTORY, Transaction, open_transaction
from keras_risan.selection import evaluation
from keras_risan.selection.assumptions import require_unrefuted_guarantee
from keras_risan.selection.policy import Policy, compute_row_losses
from keras_risan.selection.scores import LabeledScores, ScoreMetadata
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.errors import GuaranteeError, RisanError
from keras_risan.utils.files import remove_path, write_json, write_text
from keras_risan.utils.types import Array, Json
from keras_risan.workflows.export import export_if_supported, export_in_child_process
from keras_risan.workflows.run import Run

logger = logging.getLogger(__name__)

_UNCERTAIN_EXAMPLE_COUNT = 24
_ERROR_EXAMPLE_COUNT = 12


def score_rows(
    pipeline: SelectivePipeline, data: Dataset, split: Split, indices: Array
) -> LabeledScores:
    """Return the guarded scores of the rows of `data` at `indices`."""
    return attach_labels(data, split, pipeline.compute_scores(data.x, indices), indices)


def _select_examples(policy: Policy, data: Dataset, split: Split, test: LabeledScores) -> Examples:
    decisions = policy.decide(test.scores)
    uncertain = np.argsort(decisions.score, kind="stable")[:_UNCERTAIN_EXAMPLE_COUNT]
    losses = compute_row_losses(decisions, test.y)
    errors = np.lexsort((-decisions.score, -losses))[:_ERROR_EXAMPLE_COUNT]
    indices = split.test[list(dict.fromkeys([*uncertain, *errors]))]
    background_count = BACKGROUND_ROW_COUNT if data.x.ndim == 2 else 0
    background = np.random.default_rng(0).permutation(split.development)[:background_count]
    return Examples(
        np.asarray(data.x[indices]),
        data.y[indices],
        data.row_names[indices],
        np.asarray(data.x[background]),
    )


def _compute_metrics(
    policy: Policy, store: ScoreStore, metadata: ScoreMetadata, subgroups: list[Subgrouping]
) -> Json:
    test, calibration = store.select_role(TEST), store.calibration
    return {
        "test": evaluation.compute_test_metrics(policy, test, metadata, subgroups),
        "calibration": evaluation.compute_summary_metrics(policy, calibration),
        "alternatives": evaluation.sweep_operating_points(policy, calibration, test, metadata),
        "break_even_cost": evaluation.compute_break_even_cost(policy, calibration),
        "policy": policy.to_json(),
        "roles": store.count_roles(),
        "warnings": [],
        "export_warnings": [],
    }


@contextlib.contextmanager
def _tolerate_failure(
    path: Path, description: str, metrics: Json, is_tolerated: Callable[[Exception], bool]
) -> Iterator[None]:
    """Convert a tolerated failure to write `path` into a warning in `metrics`."""
    try:
        yield
    except Exception as error:
        if not is_tolerated(error):
            raise
        logger.debug("Cannot write %s", path, exc_info=True)
        remove_path(path)
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        metrics["warnings"].append(f"Warning: the model is saved, but {description} ({cause}).")


def _stage_export(run: Run, transaction: Transaction) -> None:
    if sys.modules.get("keras"):
        export_if_supported(run.pipeline, transaction.export_path)
    else:
        export_in_child_process(run.directory, run.pipeline_record, transaction.export_path)


def _render_report(run: Run, cases: Json | None) -> str:
    from keras_risan.reporting.html import render_report

    test = run.score_store.select_role(TEST)
    return render_report(run.config, run.metrics, run.policy.decide(test.scores), test.y, cases)


def _describe_examples(run: Run) -> Json | None:
    from keras_risan.explanation.examples import describe_examples

    try:
        pipeline = run.pipeline
    except ImportError:  # The network needs Keras, which fitting a policy does not.
        return None
    return describe_examples(pipeline, run.examples)


def _stage_results(run: Run, transaction: Transaction, export: bool, is_new: bool) -> None:
    """Stage the results of the in-memory `run`.

    A new run survives any failure of its export or report. An existing run is left unchanged,
    unless that file has never been written and the cause is neither the system nor the input.
    """
    metrics, staging_directory = run.metrics, transaction.staging_directory
    live_versions = layout.list_version_numbers(run.directory / SERVING_DIRECTORY)
    report_path = staging_directory / layout.REPORT_FILE

    def make_tolerance(has_predecessor: bool) -> Callable[[Exception], bool]:
        fatal_types = (Exception,) if has_predecessor else (OSError, RisanError)
        return lambda error: is_new or not isinstance(error, fatal_types)

    replace(run.score_store, version=run.version).save(staging_directory / layout.SCORES_FILE)
    report_tolerance = make_tolerance((run.directory / layout.REPORT_FILE).exists())
    cases = None
    with _tolerate_failure(report_path, "its examples cannot be shown", metrics, report_tolerance):
        cases = _describe_examples(run)
    warning_count = len(metrics["warnings"])
    if export:
        description = "its export failed; retry with `risan export RUN RUN/serving`"
        tolerance = make_tolerance(bool(live_versions))
        with _tolerate_failure(transaction.export_path, description, metrics, tolerance):
            _stage_export(run, transaction)
    if live_versions and not is_new and not transaction.export_path.exists():
        metrics["warnings"].append(
            "Warning: this operating point was not exported, so "
            f"{SERVING_DIRECTORY}/{live_versions[-1]} still has an earlier one. Run "
            "`risan export RUN RUN/serving` with TensorFlow."
        )
    metrics["export_warnings"] = metrics["warnings"][warning_count:]
    with _tolerate_failure(report_path, "its report failed", metrics, report_tolerance):
        write_text(report_path, _render_report(run, cases))
    write_json(staging_directory / layout.METRICS_FILE, metrics)


def build_score_store(
    data: Dataset,
    split: Split,
    pipeline: SelectivePipeline,
    calibration: LabeledScores,
    calibration_indices: Array,
    calibration_role: str,
) -> ScoreStore:
    """Return the store of a new run. This scores the test rows for the first time."""
    store = ScoreStore.from_calibration(
        data, split.development, calibration, calibration_indices, calibration_role
    )
    for role, indices in ((CERTIFY, split.certification), (TEST, split.test)):
        if len(indices):
            store = store.append_rows(
                role, score_rows(pipeline, data, split, indices), data, indices
            )
    return store


def save_pipeline(directory: Path, pipeline: SelectivePipeline) -> None:
    """Write model.keras, or pipeline.json for a predictor that has no weights."""
    predictor: Any = pipeline.predictor
    if hasattr(predictor, "save"):
        predictor.set_pipeline(pipeline)
        predictor.save(directory / layout.MODEL_FILE)
    else:
        write_json(directory / layout.PIPELINE_FILE, pipeline.to_json())


def stage_first_version(
    directory: Path,
    config: Json,
    pipeline: SelectivePipeline,
    store: ScoreStore,
    history: list[Json],
) -> Run:
    """Return the in-memory run of a calibrated `pipeline`."""
    policy, subgroups = pipeline.policy, list(pipeline.subgroups)
    # A format-1 run that was killed after its export has a version already.
    version = max(layout.list_version_numbers(directory / SERVING_DIRECTORY), default=0) + 1
    metrics = _compute_metrics(policy, store, pipeline.metadata, subgroups)
    metrics |= {"versions": [{"version": version, "policy": metrics["policy"]}], "history": history}
    metrics["predictor"] = pipeline.predictor.to_json()
    try:
        require_unrefuted_guarantee(policy, store.select_role(TEST), pipeline.classes, subgroups)
    except GuaranteeError as error:
        metrics |= {"refutation": str(error), "warnings": [f"Warning: {error}"]}
    run = Run(directory, pipeline.predictor, (config, metrics)).with_results(metrics, store)
    run.pipeline_record = pipeline.to_json()
    return run


def write_first_version(staged: Run, data: Dataset, split: Split, export: bool = True) -> Run:
    """Finish the run in its locked directory, which holds its configuration and its model."""
    directory, refutation = staged.directory, staged.metrics.get("refutation")
    examples = _select_examples(staged.policy, data, split, staged.score_store.select_role(TEST))
    examples.save(directory / layout.EXAMPLES_FILE)
    with open_transaction(directory, staged.version) as transaction:
        _stage_results(staged, transaction, export and not refutation, is_new=True)
    if refutation:
        raise GuaranteeError(
            f"{refutation} The model is kept in {directory} without a serving version; set another "
            "operating point with `risan calibrate`."
        )
    return Run(directory, staged.pipeline.predictor)


def write_new_run(
    directory: Path,
    config: Json,
    data: Dataset,
    split: Split,
    pipeline: SelectivePipeline,
    calibration: LabeledScores,
    calibration_indices: Array,
    calibration_role: str,
    history: list[Json],
) -> Run:
    """Write a trained model, before anything else can fail, and then its results.

    Raises:
        GuaranteeError: If the test rows refute the guarantee. The run is finished nevertheless,
            without a serving version.
    """
    save_pipeline(directory, pipeline)
    write_json(directory / layout.CONFIG_FILE, config)
    store = build_score_store(
        data, split, pipeline, calibration, calibration_indices, calibration_role
    )
    staged = stage_first_version(directory, config, pipeline, store, history)
    return write_first_version(staged, data, split)


def stage_next_version(run: Run, policy: Policy, store: ScoreStore, **details: Any) -> Run:
    """Return the in-memory run whose next version has `policy`. `details` join its history."""
    metadata, subgroups = run.metadata, run.subgroups
    require_unrefuted_guarantee(policy, store.select_role(TEST), metadata.classes, subgroups)
    version = (
        max([run.version, *layout.list_version_numbers(run.directory / SERVING_DIRECTORY)]) + 1
    )
    entry = {"version": version, **details, "policy": policy.to_json()}
    metrics = _compute_metrics(policy, store, metadata, subgroups)
    metrics |= {"versions": [*run.metrics["versions"], entry], "history": run.metrics["history"]}
    metrics["predictor"] = run.pipeline_record["predictor"]
    return run.with_results(metrics, store)


def write_next_version(run: Run, staged: Run, export: bool) -> None:
    """Replace the locked `run` by `staged`, completely or not at all."""
    with open_transaction(run.directory, staged.version) as transaction:
        write_pipeline_record(staged.pipeline_record, run.directory, transaction.staging_directory)
        if "original_format_version" in run.config:
            write_json(transaction.staging_directory / layout.CONFIG_FILE, run.config)
        _stage_results(staged, transaction, export, is_new=False)
    run.reload()
