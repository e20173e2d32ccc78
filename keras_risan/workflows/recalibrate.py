"""A new operating point for an existing run, from its stored scores or from new labeled rows."""

import contextlib
import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import Source
from keras_risan.predictors.external import SCORES_KIND
from keras_risan.reporting.summary import describe_goal, format_percent
from keras_risan.runs.directory import lock_run_directory
from keras_risan.runs.score_store import CERTIFY, RECALIBRATE, TEST, ScoreStore
from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.risk_control import require_certifiable
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Json, PathLike
from keras_risan.workflows import new_rows
from keras_risan.workflows.estimator_scores import convert_to_scores
from keras_risan.workflows.evaluate import require_matching_decisions
from keras_risan.workflows.review import DecisionLog
from keras_risan.workflows.run import Run
from keras_risan.workflows.write_results import stage_next_version, write_next_version

logger = logging.getLogger(__name__)

_CERTIFYING_TEST_SHARE = 0.5


@dataclass(frozen=True)
class CalibrationRequest:
    """The arguments of `calibrate` that apply to any model.

    `point_options` holds only the fields of `OperatingPoint` that the caller gave.
    """

    point_options: Json
    read_options: ReadOptions
    dry_run: bool = False
    export: bool = True

    @property
    def point(self) -> OperatingPoint:
        return OperatingPoint(**self.point_options)

    def update_point(self, current: OperatingPoint, keeps_noise: bool) -> OperatingPoint:
        """Return the requested point. Without a goal, it is `current` with the given changes."""
        if not self.point.goals:
            return replace(current, **self.point_options)
        inherited: Json = {"label_noise": current.label_noise} if keeps_noise else {}
        return OperatingPoint(**inherited | self.point_options)


def _add_new_rows(
    run: Run,
    source: Source,
    options: ReadOptions,
    decisions: PathLike | pd.DataFrame | None,
    role: str,
) -> ScoreStore:
    source, store = convert_to_scores(run.estimator, source, run.schema, options), run.score_store
    if decisions is None:
        data = new_rows.read_new_rows(run, source, run.schema, options)
        rows = new_rows.score_new_rows(run, data)
        description = new_rows.detect_selected_rows(run, rows.scores)
        if data.unlabeled_count and not description:
            description = new_rows.detect_dependent_labeling(run, source, options, rows.scores)
        if description:
            raise new_rows.make_selection_error(description)
    else:
        log = DecisionLog.read(decisions, run.config["classes"])
        schema = replace(run.schema, id_column=None)  # `DecisionLog` needs the row numbers.
        sample = log.join_labels(new_rows.read_new_rows(run, source, schema, options))
        if sample.lacks_abstained_rows:
            raise RisanError(
                "No abstained row of `decisions` has a label, so the labeled rows do not represent "
                "new ones. Label the abstained rows too."
            )
        data, rows = sample.data, new_rows.score_new_rows(run, sample.data, sample.weights)
        require_matching_decisions(run, sample, rows.scores)
        for warning in sample.list_warnings():
            logger.warning(f"Warning: {warning[0].lower()}{warning[1:]}")
    data, rows = new_rows.drop_used_rows(data, rows, store.find_used_rows(data, TEST))
    rows = replace(rows, groups=rows.groups + store.rows.groups.max() + 1)
    store = store.retire_roles(CERTIFY, RECALIBRATE)
    return store.append_rows(role, rows, data, np.arange(len(data)))


def _reserve_test_rows(run: Run, point: OperatingPoint) -> ScoreStore:
    store = run.score_store
    test, roles = store.select_role(TEST), store.roles.astype(object)
    require_certifiable(point, test.y, test.groups, run.config["classes"], _CERTIFYING_TEST_SHARE)
    is_certifying = test.split_groups(_CERTIFYING_TEST_SHARE)[0]
    roles[np.flatnonzero(store.roles == TEST)[is_certifying]] = CERTIFY
    logger.info(
        "A guarantee needs rows with no other role, so half of the test rows now certify it."
    )
    return replace(store, roles=roles.astype(str))


def log_change(run: Run, staged: Run) -> None:
    """Log the test metrics of the current version beside those of the next."""
    for label, state in (("Before", run), ("After", staged)):
        test, point = state.metrics["test"], state.policy.point
        risk = test["selective_risk"]
        is_regression = test["accuracy"] is None and risk is not None
        error = (
            f"mean squared error {risk:.4g}" if is_regression else f"error {format_percent(risk)}"
        )
        logger.info(
            f"{label} (version {state.version}, {describe_goal(point)}): "
            f"coverage {format_percent(test['coverage'])}, {error} on the test rows."
        )


def recalibrate_run(
    run: Run, source: Source, request: CalibrationRequest, decisions: PathLike | pd.DataFrame | None
) -> Run:
    """Write the next version of `run` and return `run`; for a dry run, return that version."""
    if decisions is not None and source is None:
        raise RisanError("`decisions` requires the labeled rows. Give them after the run.")
    with contextlib.nullcontext() if request.dry_run else lock_run_directory(run.directory):
        run.reload()
        store = run.score_store
        # The stored labels are as noisy as they were.
        point = request.update_point(run.policy.point, keeps_noise=source is None)
        point = point.resolve(run.config["classes"])
        # Nothing is fitted to another model's scores, so every calibration row can certify.
        needs_own_rows = run.pipeline_record["predictor"]["kind"] != SCORES_KIND
        if source is not None:
            role = CERTIFY if point.rate else RECALIBRATE
            store = _add_new_rows(run, source, request.read_options, decisions, role)
        elif point.rate and needs_own_rows and CERTIFY not in store.roles:
            store = _reserve_test_rows(run, point)
        certification = store.select_role(CERTIFY) if CERTIFY in store.roles else None
        policy = fit_policy(
            run.metadata, point, store.calibration, certification, run.subgroups, run.policy
        )
        staged = stage_next_version(run, policy, store)
        log_change(run, staged)
        if not request.dry_run:
            write_next_version(run, staged, request.export)
            return run
    if point.rate:
        staged.metrics["warnings"].append(
            "Warning: a dry run is not recorded. If you choose among several guarantees by their "
            "results, divide `delta` by their number."
        )
    return staged
