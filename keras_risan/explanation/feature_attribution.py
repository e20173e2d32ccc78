"""Occlusion attributions: which columns lowered a row's decision score."""

from dataclasses import replace

import numpy as np
import pandas as pd

from keras_risan.inputs.schema import Column, InputSchema
from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.selection.policy import Decisions, compute_passed_mask
from keras_risan.utils.types import Array

BACKGROUND_ROW_COUNT = 16
GUARD_ATTRIBUTION = 20.0  # Of a column that alone makes a guard reject its row.
_MAX_BATCH_BYTES = 2**24
_MAX_BATCH_ROWS = 2**14


def get_feature_columns(schema: InputSchema | None, width: int) -> tuple[list[Column], list[slice]]:
    """Return the feature columns and their slots. A plain vector has one number column per slot."""
    if schema and schema.features:
        return schema.features, schema.feature_slices
    columns: list[Column] = [NumberColumn(f"column_{index + 1}") for index in range(width)]
    return columns, [slice(index, index + 1) for index in range(width)]


def compute_decision_scores(pipeline: SelectivePipeline, x: Array) -> Array:
    """Return the score that the policy thresholds, ignoring the guards; NaN if there is none."""
    return _score_rows(pipeline, x)[0]


def _score_rows(pipeline: SelectivePipeline, x: Array) -> tuple[Array, Decisions]:
    scores = pipeline.compute_scores(x)
    unguarded = pipeline.policy.decide(replace(scores, reason=None, reason_column=None))
    values = np.where(compute_passed_mask(unguarded), unguarded.score, np.nan)
    return values, pipeline.policy.decide(scores)


def compute_column_attributions(
    pipeline: SelectivePipeline, x: Array, background: Array
) -> pd.DataFrame:
    """Return the mean rise of each row's score when one column takes the values of `background`.

    A positive attribution means that the column's value moved the row towards abstention. The unit
    is the policy's score: the log-odds of being right or, with `costs`, the expected cost saved.
    For a row that a guard rejects, it is `GUARD_ATTRIBUTION` times the share of replacements that
    pass the guards.

    Args:
        pipeline: Any pipeline whose encoded input is a matrix.
        x: The encoded rows.
        background: Encoded reference rows, of which the first `BACKGROUND_ROW_COUNT` are used.
    """
    x = np.asarray(x, "float32")
    background = np.asarray(background[:BACKGROUND_ROW_COUNT], "float32")
    columns, slices = get_feature_columns(pipeline.schema, x.shape[1])
    column_of_slot = np.repeat(np.arange(len(slices)), [item.stop - item.start for item in slices])
    baseline, decisions = _score_rows(pipeline, x)
    is_rejected = ~compute_passed_mask(decisions)
    attributions = np.zeros((len(x), len(columns)))
    batch_size = max(
        1, min(_MAX_BATCH_BYTES // background.nbytes, _MAX_BATCH_ROWS // len(background))
    )
    for start in range(0, attributions.size, batch_size):
        cells = np.arange(start, min(start + batch_size, attributions.size))
        row_indices, column_indices = np.divmod(cells, len(columns))
        is_replaced = column_of_slot == column_indices[:, None]
        variants = np.where(is_replaced[:, None], background, x[row_indices, None])
        scores, variant_decisions = _score_rows(pipeline, variants.reshape(-1, x.shape[1]))
        rises = np.nan_to_num(scores.reshape(len(cells), -1) - baseline[row_indices, None])
        passes = compute_passed_mask(variant_decisions).reshape(len(cells), -1)
        attributions[row_indices, column_indices] = np.where(
            is_rejected[row_indices], GUARD_ATTRIBUTION * passes.mean(axis=1), rises.mean(axis=1)
        )
    # If several cells are invalid no single replacement passes, but the guard names one of them.
    named_rows = np.flatnonzero(decisions.reason_column >= 0)
    attributions[named_rows, decisions.reason_column[named_rows]] = GUARD_ATTRIBUTION
    return pd.DataFrame(attributions, columns=[column.name for column in columns])


def rank_columns(attributions: pd.DataFrame, max_count: int = 3) -> list[list[int]]:
    """Return for each row the indices of its largest positive attributions, largest first."""
    values = attributions.to_numpy().round(3)
    ranked = np.argsort(-values, axis=1, kind="stable")[:, :max_count]
    return [top[row[top] > 0].tolist() for row, top in zip(values, ranked, strict=True)]
