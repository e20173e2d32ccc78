"""`risan predict`: stream decisions, and report the rows and cells that could not be used."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_risan.data.dataset import InputBatch
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import Source, iterate_input_batches
from keras_risan.inputs.schema import UNKNOWN_CATEGORY, InputSchema
from keras_risan.inputs.table.adapter import select_feature_cells
from keras_risan.inputs.table.cells import to_text
from keras_risan.reporting.summary import format_percent
from keras_risan.selection.policy import format_decisions, validate_output_options
from keras_risan.selection.scores import LOW_CONFIDENCE, REASONS
from keras_risan.utils.errors import format_names, make_parameter_error
from keras_risan.utils.types import Array
from keras_risan.workflows.estimator_scores import convert_to_scores
from keras_risan.workflows.parallel_decisions import iterate_decisions

if TYPE_CHECKING:
    from keras_risan.workflows.run import Run

logger = logging.getLogger(__name__)

ROW_NUMBER_COLUMN = "row"
SPOT_CHECK_FIELD = "spot_check"
INPUT_PREFIX = "input_"  # For an id column that has the name of an output field.
_MIN_ABSTENTION_SHIFT = 0.1
_SHIFT_SIGNIFICANCE = 0.001
_MAX_LISTED_VALUES = 3
_MAX_LISTED_COLUMNS = 10


class SpotCheckSampler:
    """Draws a uniform number for each row from a keyed hash of its id and its inputs.

    Rows that are identical in both are told apart by how many came before, so that a common row is
    sampled at the same rate as any other.
    """

    def __init__(self, key: str) -> None:
        self._key = key.encode()[: hashlib.blake2b.MAX_KEY_SIZE]
        self._seen_hashes = np.zeros(0, "uint64")

    def draw_numbers(self, batch: InputBatch) -> Array:
        ids = [""] * len(batch.x) if batch.ids is None else batch.ids
        digests = (
            hashlib.blake2b(row.tobytes() + ascii(name).encode(), digest_size=8, key=self._key)
            for row, name in zip(batch.x, map(str, ids), strict=True)
        )
        hashes = np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")
        seen = self._seen_hashes
        occurrences = pd.Series(hashes).groupby(hashes).cumcount().to_numpy()
        occurrences = occurrences + seen.searchsorted(hashes, "right") - seen.searchsorted(hashes)
        self._seen_hashes = np.sort(np.append(seen, hashes), kind="stable")
        return np.asarray(pd.util.hash_array(hashes + occurrences.astype("uint64")) / 2.0**64)


class _CellProblems:
    """Counts unseen, unparsable and unexpectedly missing cells by column, with a few values."""

    def __init__(self, schema: InputSchema) -> None:
        self._schema = schema
        self._counts: Counter[tuple[str, str]] = Counter()
        self._values: dict[tuple[str, str], list[str]] = defaultdict(list)

    def update(self, batch: InputBatch, reason_columns: Array) -> None:
        if batch.frame is None or not self._schema.features:
            return
        cells = select_feature_cells(self._schema, batch.frame)
        for index, column in enumerate(self._schema.features):
            values = batch.x[:, self._schema.feature_slices[index].start]
            if missing_count := int(np.isnan(values[reason_columns == index]).sum()):
                self._counts[column.name, "missing, unlike in training"] += missing_count
            is_affected = values == UNKNOWN_CATEGORY if column.is_categorical else np.isinf(values)
            if is_affected.any():
                key = (column.name, "not seen in training" if column.is_categorical else "invalid")
                self._counts[key] += int(is_affected.sum())
                texts = to_text(cells[index][is_affected]).value_counts().index
                distinct = dict.fromkeys([*self._values[key], *texts[:_MAX_LISTED_VALUES]])
                self._values[key] = list(distinct)[:_MAX_LISTED_VALUES]

    def log_warnings(self) -> None:
        for (name, problem), count in self._counts.most_common(_MAX_LISTED_COLUMNS):
            subject = "1 cell is" if count == 1 else f"{count:,} cells are"
            values = self._values[name, problem]
            examples = f", such as {format_names(values)}" if values else ""
            logger.warning(f"Warning: in the column {name!r}, {subject} {problem}{examples}.")


def build_output_frame(
    fields: Mapping[str, Any], batch: InputBatch, schema: InputSchema, row_count: int
) -> pd.DataFrame:
    """Return `fields` after a column of ids, files or numbers. `row_count` rows precede `batch`."""
    name = schema.path_column or ("file" if schema.accepts_image_files else schema.id_column)
    ids: Any = batch.ids
    if ids is None or name is None:
        name, ids = ROW_NUMBER_COLUMN, np.arange(len(batch.x)) + row_count + 1
    return pd.DataFrame({INPUT_PREFIX * (name in fields) + name: ids, **fields})


def _log_abstentions(row_count: int, causes: Counter[tuple[int, str]]) -> None:
    abstained_count = causes.total()
    details = [
        f"{count:,} {REASONS[reason]}" + (f" in {column!r}" if column else "")
        for (reason, column), count in causes.most_common(_MAX_LISTED_COLUMNS)
    ]
    has_rejections = any(reason != LOW_CONFIDENCE for reason, _ in causes)
    suffix = f" ({', '.join(details)})" if has_rejections else ""
    logger.info(
        f"Answered {row_count - abstained_count:,} of {row_count:,} rows; "
        f"abstained on {abstained_count:,}{suffix}."
    )


def _warn_about_drift(
    abstained_count: int, row_count: int, expected_coverage: float | None
) -> None:
    if not row_count or expected_coverage is None:
        return
    rate, expected = abstained_count / row_count, 1 - expected_coverage
    if abs(rate - expected) <= _MIN_ABSTENTION_SHIFT:
        return
    from keras_risan.selection import intervals  # It imports SciPy.

    low = intervals.compute_lower_bound(abstained_count, row_count, _SHIFT_SIGNIFICANCE)
    high = intervals.compute_upper_bound(abstained_count, row_count, _SHIFT_SIGNIFICANCE)
    if not low - _MIN_ABSTENTION_SHIFT <= expected <= high + _MIN_ABSTENTION_SHIFT:
        logger.warning(
            f"Warning: {format_percent(rate)} are abstained on, far from the "
            f"{format_percent(expected)} at calibration. This data may differ from what the model "
            "learned; check it on labeled rows with `risan evaluate`."
        )


def iterate_predictions(
    run: "Run",
    source: Source,
    options: ReadOptions,
    top_k: int,
    probabilities: bool,
    spot_check: float | None,
) -> Iterator[pd.DataFrame]:
    """Yield one row of decisions for each row of `source`, in order."""
    classes, schema = run.config["classes"], run.schema
    validate_output_options(classes, top_k, probabilities)
    if spot_check is not None and not 0 < spot_check <= 1:
        raise make_parameter_error(
            "spot_check", "above 0 and at most 1 (0.05 means 5%)", spot_check
        )
    source = convert_to_scores(run.estimator, source, schema, options)
    names = [column.name for column in schema.features]
    sampler, problems = SpotCheckSampler(run.config["data_hash"]), _CellProblems(schema)
    causes: Counter[tuple[int, str]] = Counter()
    row_count = 0
    batches = iterate_input_batches(source, schema, options)
    for batch, decisions in iterate_decisions(run.pipeline, batches):
        fields = format_decisions(decisions, classes, names, top_k, probabilities)
        if spot_check is not None:
            is_sampled = sampler.draw_numbers(batch) < spot_check
            fields[SPOT_CHECK_FIELD] = is_sampled & ~decisions.abstain
        yield build_output_frame(fields, batch, schema, row_count)
        row_count += len(batch.x)
        problems.update(batch, decisions.reason_column)
        reasons, columns = decisions.reason[decisions.abstain], fields["reason_column"]
        causes.update(zip(reasons.tolist(), columns[decisions.abstain], strict=True))
    _log_abstentions(row_count, causes)
    problems.log_warnings()
    _warn_about_drift(causes.total(), row_count, run.policy.expected_coverage)
