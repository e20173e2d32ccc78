from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.reports import LinearPredictor, fit_table_pipeline

from keras_risan.explanation.feature_attribution import (
    GUARD_ATTRIBUTION,
    compute_column_attributions,
    rank_columns,
)
from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.inputs.table.text import TextColumn
from keras_risan.predictors.pipeline import SelectivePipeline


def make_pipeline(weights, columns=()):
    schema = InputSchema("table" if columns else "array", (len(weights),), columns=columns)
    return SelectivePipeline(schema, LinearPredictor(np.asarray(weights)))


def test_attribution_is_the_mean_rise_of_the_score():
    x, background = np.array([[1.0, -1, 5]]), np.array([[3.0, 0, 0], [5, 2, 9]])
    actual = compute_column_attributions(make_pipeline([1, 1, 0]), x, background)
    assert actual.columns.tolist() == ["column_1", "column_2", "column_3"]
    np.testing.assert_allclose(actual, [[3, 2, 0]], atol=1e-5)


def test_all_slots_of_a_column_are_replaced_together():
    columns = [TextColumn("message", max_length=2), NumberColumn("age")]
    pipeline = make_pipeline([1, 1, 1], columns)
    actual = compute_column_attributions(pipeline, np.zeros((1, 3)), np.array([[1.0, 2, 7]]))
    assert actual.iloc[0].to_dict() == pytest.approx({"message": 3, "age": 7})


def test_batches_are_bounded_and_do_not_change_the_result():
    rng = np.random.default_rng(0)
    pipeline, x = make_pipeline(rng.normal(size=400)), rng.normal(size=(16, 400))
    actual = compute_column_attributions(pipeline, x[:4], x)
    assert pipeline.predictor.max_batch_bytes <= 2**24
    expected = compute_column_attributions(pipeline, x[3:4], x)
    np.testing.assert_allclose(actual[3:], expected, atol=1e-4)


def test_invalid_cell_is_blamed_for_a_rejection():
    pipeline, data = fit_table_pipeline()
    x = data.x[:2].copy()
    x[0, 1], x[1, :2] = 1e6, np.inf
    actual = compute_column_attributions(pipeline, x, data.x[:16]).to_numpy()
    assert actual[0].tolist() == [0, GUARD_ATTRIBUTION, 0]
    assert actual[1, :2].max() == GUARD_ATTRIBUTION


def test_guards_do_not_distort_the_attributions_of_a_valid_row():
    pipeline, data = fit_table_pipeline()
    background = data.x[:16].copy()
    background[:, 1] = 1e6
    actual = compute_column_attributions(pipeline, data.x[:3], background)
    expected = compute_column_attributions(replace(pipeline, guards=[]), data.x[:3], background)
    pd.testing.assert_frame_equal(actual, expected)


def test_ranking_keeps_only_positive_attributions():
    assert rank_columns(pd.DataFrame([[0.1, -2, 3, 1e-9], [0, 0, -1, 0]])) == [[2, 0], []]
