"""`risan evaluate`: a run's metrics on new labeled rows, or on its logged decisions."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_risan.data.dataset import Dataset
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import Source, describe_source, read_frame
from keras_risan.data.splits import compute_linked_groups
from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.cells import MISSING_VALUES, normalize_text, to_text
from keras_risan.inputs.table.names import find_column, match_column
from keras_risan.inputs.table.score import parse_scores
from keras_risan.reporting.summary import format_percent
from keras_risan.runs.score_store import CERTIFY, RECALIBRATE, TEST
from keras_risan.selection.evaluation import compute_test_metrics
from keras_risan.selection.intervals import compute_interval
from keras_risan.selection.operating_point import PER_CLASS
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores, Scores
from keras_risan.selection.subgroup_metrics import compute_subgroup_metrics
from keras_risan.selection.subgroups import MISSING_LABEL, OTHER_LABEL, Subgrouping
from keras_risan.utils.errors import RisanError, make_parameter_error
from keras_risan.utils.files import write_text
from keras_risan.utils.types import Array, Json, PathLike
from keras_risan.workflows import new_rows
from keras_risan.workflows.drift import compute_drift
from keras_risan.workflows.estimator_scores import convert_to_scores
from keras_risan.workflows.review import DecisionLog, LoggedPolicy, ReviewSample
from keras_risan.workflows.run import Run

_MAX_SUBGROUP_COUNT = 50
_MAX_MISMATCH_SHARE = 0.05


@dataclass(frozen=True)
class _Sample:
    """The rows to measure, and the policy that decides on them."""

    data: Dataset
    rows: LabeledScores
    policy: Policy
    warnings: list[str] = field(default_factory=list)
    review: Json | None = None


def _sample_new_rows(run: Run, source: Source, options: ReadOptions) -> _Sample:
    source = convert_to_scores(run.estimator, source, run.schema, options)
    data = new_rows.read_new_rows(run, source, run.schema, options)
    rows = new_rows.score_new_rows(run, data)
    if data.unlabeled_count and (
        description := new_rows.detect_dependent_labeling(run, source, options, rows.scores)
    ):
        raise RisanError(str(new_rows.make_selection_error(description)))
    is_used = run.score_store.find_used_rows(data, CERTIFY, RECALIBRATE, retired=True)
    data, rows = new_rows.drop_used_rows(data, rows, is_used)
    warnings = []
    if description := new_rows.detect_selected_rows(run, rows.scores):
        # Severe drift looks the same, and measuring that is this command's purpose.
        warnings.append(
            f"These rows may have been selected by the model's own decisions: {description}. If so, "
            "the metrics do not describe new rows; pass the output of `predict` as `decisions`."
        )
    return _Sample(data, rows, run.policy, warnings)


def require_matching_decisions(run: Run, sample: ReviewSample, scores: Scores) -> None:
    """Raise unless some version of the run gives the logged best guesses for these rows."""
    logged, policies = sample.log.guess[sample.indices], new_rows.list_published_policies(run)
    mismatch_share = min(
        1 - np.isclose(policy.decide(scores).guess, logged, rtol=1e-4, atol=1e-4).mean()
        for policy in policies
    )
    if mismatch_share > _MAX_MISMATCH_SHARE:
        raise RisanError(
            f"`decisions` does not belong to this run and these rows: {mismatch_share:.0%} of the "
            "logged best guesses differ from the run's. Check the file and the order of the rows."
        )


def _has_inputs(run: Run, frame: pd.DataFrame | None, log: DecisionLog, target: str | None) -> bool:
    """Return whether a table holds the run's inputs, rather than only ids and labels."""
    if frame is None:
        return True
    names = list(frame.columns)
    if run.estimator is not None or not run.schema.features:
        others = [log.find_id_column(names), target or run.schema.target or names[-1]]
        expected_count = getattr(run.estimator, "n_features_in_", run.schema.shape[0])
        if len(set(names) - set(others)) >= expected_count:
            return True
    return bool(run.schema.features) and all(
        match_column(column.name, names) for column in run.schema.features
    )


def _sample_decisions(
    run: Run, source: Source, options: ReadOptions, decisions: PathLike | pd.DataFrame
) -> _Sample:
    log, classes = DecisionLog.read(decisions, run.config["classes"]), run.config["classes"]
    schema = replace(run.schema, id_column=None)  # `DecisionLog` needs the row numbers.
    if has_inputs := _has_inputs(run, read_frame(source, options), log, options.target):
        source = convert_to_scores(run.estimator, source, schema, options)
    else:
        schema = InputSchema("table", (0,), target=schema.target, group_column=schema.group_column)
    sample = log.join_labels(new_rows.read_new_rows(run, source, schema, options))
    data, warnings, logged = sample.data, sample.list_warnings(), sample.to_scores()
    if sample.lacks_abstained_rows and run.policy.point.max_miss:
        raise RisanError("No abstained row has a label, so the miss rate cannot be estimated.")
    if sample.lacks_abstained_rows:
        warnings.append("The accuracy and the counts by class describe the answered rows only.")
    if has_inputs:
        scores = run.pipeline.compute_scores(data.x)
        require_matching_decisions(run, sample, scores)
        logged = replace(logged, subgroups=scores.subgroups)
        is_changed = run.policy.decide(scores).abstain != log.abstain[sample.indices]
        if is_changed.any():
            warnings.append(
                f"Version {run.version} would decide {is_changed.sum():,} of these labeled rows "
                "differently. The metrics describe the logged decisions."
            )
        if (used_count := run.score_store.find_used_rows(data).sum()) > 0:
            warnings.append(
                f"{used_count:,} of these rows, or their groups, were used in training, so the "
                "metrics may not hold for new ones."
            )
    elif run.policy.subgroup_index is not None:
        raise RisanError(
            f"The guarantee holds per {run.policy.point.per!r}, so checking it needs the labeled "
            "rows with all of their columns."
        )
    rows = LabeledScores(logged, data.y, compute_linked_groups(data), weights=sample.weights)
    policy = LoggedPolicy.from_policy(run.policy, is_regression=classes is None)
    return _Sample(data, rows, policy, warnings, sample.count_rows())


def _label_cells(cells: pd.Series) -> Array:
    """Return each cell's subgroup: its value, or its quartile in a column of many numbers."""
    codes, distinct = pd.factorize(to_text(cells).str.strip())
    spellings = dict.fromkeys(MISSING_VALUES, MISSING_LABEL)
    names = [spellings.setdefault(normalize_text(text), text) for text in distinct]
    labels, numbers = pd.Series(np.array(names, object)[codes]), parse_scores(cells)
    if labels.nunique() > _MAX_SUBGROUP_COUNT and not np.isinf(numbers).any():
        bins = Subgrouping.fit("", 0, False, numbers, "{:g}".format)
        assert bins is not None
        codes = np.where(np.isnan(numbers), -1, np.searchsorted(bins.edges, numbers, "right"))
        return np.asarray(np.array(bins.labels)[codes])
    is_common = labels.isin(labels.value_counts().index[:_MAX_SUBGROUP_COUNT])
    return np.asarray(labels.where(is_common, OTHER_LABEL).to_numpy(str))


def _get_subgroup_labels(run: Run, data: Dataset, by: str, target: str | None) -> Array:
    names = [] if data.frame is None else list(data.frame.columns)
    label_names = [name for name in (PER_CLASS, target or run.schema.target) if name]
    if not match_column(by, names) and match_column(by, label_names):
        return (
            np.asarray(data.classes, str)[data.y]
            if data.classes
            else _label_cells(pd.Series(data.y))
        )
    if data.frame is None:
        raise make_parameter_error("by", f"{PER_CLASS!r}, since the data has no columns", by)
    return _label_cells(data.frame[find_column(by, names)])


def _measure_drift(run: Run, sample: _Sample) -> list[Json]:
    store = run.score_store
    reference = store.select_role(TEST)
    confidences = (
        run.policy.decide(reference.scores).confidence,
        sample.policy.decide(sample.rows.scores).confidence,
    )
    dates = [column.name for column in run.schema.features if column.is_time]
    return compute_drift((reference, sample.rows), confidences, run.subgroups, dates)


def _describe_risk_increase(results: Json, test: Json) -> list[str]:
    """Return a warning if the error's interval lies above that of the run's test rows."""
    interval, test_interval = (item.get("selective_risk_interval") for item in (results, test))
    if not interval or not test_interval or interval[0] <= test_interval[1]:
        return []
    return [
        f"The error has risen beyond chance, from {format_percent(test['selective_risk'])} on the "
        f"test rows to {format_percent(results['selective_risk'])}. Recalibrate on recent rows, or "
        "train again."
    ]


def _count_logged_decisions(estimates: Json, review: Json) -> Json:
    """Return the metrics that the log determines, whichever rows have labels."""
    answered_count, row_count = review["answered_count"], review["decision_count"]
    coverage, cost = answered_count / row_count, estimates["cost_risk"]
    if cost is not None and not review["labeled_abstained_count"]:
        cost = coverage * cost + (1 - coverage) * estimates["always_abstain"]
    return {
        "review": review,
        "n": row_count,
        "coverage": coverage,
        "coverage_interval": compute_interval(answered_count, row_count),
        "cost_risk": cost,
    }


def evaluate_run(
    run: Run,
    source: Source,
    options: ReadOptions,
    decisions: PathLike | pd.DataFrame | None,
    by: str | None,
    out: PathLike | None,
) -> Json:
    """Implement `Run.evaluate`."""
    run.require_safe_output(out, source, decisions)
    run.score_store  # noqa: B018 (It may reload the run, which must precede any use of the policy.)
    metadata = run.metadata
    if decisions is None:
        sample = _sample_new_rows(run, source, options)
    else:
        sample = _sample_decisions(run, source, options, decisions)
        metadata = replace(metadata, native_rule_description=None)  # The log has no margins.
    results = compute_test_metrics(sample.policy, sample.rows, metadata, run.subgroups)
    warnings = [*sample.warnings, *_describe_risk_increase(results, run.metrics["test"])]
    warnings = [f"Warning: {text[0].lower()}{text[1:]}" for text in warnings]
    results |= {"drift": _measure_drift(run, sample), "warnings": warnings}
    if sample.review:
        results |= _count_logged_decisions(results, sample.review)
    if by is not None:
        labels = _get_subgroup_labels(run, sample.data, by, options.target)
        groups = compute_subgroup_metrics(sample.policy, sample.rows, labels)
        results["by"] = {"column": by, "groups": groups}
    if out is not None:
        from keras_risan.reporting.html import render_evaluation_report

        name = describe_source(source)["name"]
        write_text(Path(out), render_evaluation_report(run.config, run.metrics, results, name))
    return results
