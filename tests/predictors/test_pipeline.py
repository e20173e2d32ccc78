import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.selection import FunctionPredictor, fit_pipeline, predict_frame
from support.synthetic import make_patient_table

from keras_risan.data.sources import load_dataset
from keras_risan.data.splits import split_dataset
from keras_risan.predictors.pipeline import SelectivePipeline, build_pipeline
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.scores import Scores
from keras_risan.utils import batching
from keras_risan.utils.errors import RisanError


def make_table(row_count, seed):
    frame = make_patient_table(row_count, seed).drop(columns=["case id", "note"])
    noise = np.random.default_rng(seed).normal(size=row_count).round(2)
    return frame.assign(tenure=frame["age"] / 2 + noise)[[*frame.columns[:-1], "tenure", "outcome"]]


@pytest.fixture(scope="module")
def pipeline():
    predictor = FunctionPredictor(lambda x: -x[:, 0] / 5 - (x[:, 2] == 1))
    return fit_pipeline(make_table(3000, 0), predictor, OperatingPoint(max_error=0.1, per="site"))


@pytest.fixture(scope="module")
def frame():
    """The first rows are invalid, of an unknown site, implausible, and far in the future."""
    frame = make_table(60, 1).astype({"age": object})
    frame.loc[0, "age"], frame.loc[1, "site"] = "old", "West"
    frame.loc[2, ["age", "tenure"]], frame.loc[3, "seen"] = (20, 44), "2090-01-01"
    return frame


def test_each_guard_gives_its_reason_and_column(pipeline, frame):
    outputs = predict_frame(pipeline, frame)
    assert outputs["reason"][:3].tolist() == [
        "invalid_input",
        "unknown_category",
        "out_of_distribution",
    ]
    assert outputs["reason_column"][:2].tolist() == ["age", "site"]
    assert outputs["reason_column"][2] in ("age", "tenure")
    assert set(outputs["reason"][3:]) == {"", "low_confidence"}


def test_json_round_trip_gives_the_same_outputs(pipeline, frame):
    record = json.loads(json.dumps(pipeline.to_json(), allow_nan=False))
    restored = SelectivePipeline.from_json(record, pipeline.predictor)
    np.testing.assert_equal(predict_frame(restored, frame), predict_frame(pipeline, frame))


def test_stored_metadata_needs_no_predictor(pipeline):
    assert SelectivePipeline.from_json(pipeline.to_json(), None).metadata == pipeline.metadata


def test_unknown_guard_kind_is_an_error(pipeline):
    with pytest.raises(RisanError, match="Unknown guard 'future'"):
        SelectivePipeline.from_json(pipeline.to_json() | {"guards": [{"kind": "future"}]}, None)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 59), min_size=1, max_size=20))
def test_row_decision_is_independent_of_other_rows(pipeline, frame, indices):
    x = pipeline.schema.encode(frame)
    expected = {name: values[indices] for name, values in pipeline.predict(x).items()}
    np.testing.assert_equal(pipeline.predict(x[indices]), expected)


def test_guarding_no_rows_raises(pipeline, frame):
    x = pipeline.schema.encode(frame)
    with pytest.raises(RisanError, match="no rows"):
        pipeline.apply_guards(x[:0], pipeline.predictor.compute_scores(x)[:0])


def test_chunking_changes_no_result(pipeline, frame, monkeypatch):
    x = pipeline.schema.encode(frame)
    expected = pipeline.compute_scores(x).to_arrays()
    monkeypatch.setattr(batching, "_MAX_CHUNK_ROWS", 8)
    np.testing.assert_equal(pipeline.compute_scores(x).to_arrays(), expected)
    guarded = pipeline.apply_guards(x, pipeline.predictor.compute_scores(x))
    np.testing.assert_equal(guarded.to_arrays(), expected)


def test_indices_select_the_rows_to_score_and_to_guard(pipeline, frame, monkeypatch):
    x = pipeline.schema.encode(frame)
    x[::3, 0], indices = np.inf, np.arange(len(x))[::-2]
    expected = pipeline.compute_scores(x[indices]).to_arrays()
    monkeypatch.setattr(batching, "_MAX_CHUNK_ROWS", 8)
    np.testing.assert_equal(pipeline.compute_scores(x, indices).to_arrays(), expected)
    scores = pipeline.predictor.compute_scores(x[indices])
    np.testing.assert_equal(pipeline.apply_guards(x, scores, indices=indices).to_arrays(), expected)


def test_empty_batch_is_an_error(pipeline):
    with pytest.raises(RisanError, match="no rows"):
        pipeline.decide(np.zeros((0, 6), "float32"))


@pytest.mark.parametrize(
    "options", [{"point": OperatingPoint(rule="raw")}, {"out_of_distribution": False}]
)
def test_out_of_distribution_guard_can_be_off(pipeline, frame, options):
    unguarded = fit_pipeline(make_table(500, 0), pipeline.predictor, **options)
    assert "out_of_distribution" not in predict_frame(unguarded, frame)["reason"]


def test_row_with_only_its_text_is_answered_but_an_empty_row_is_not():
    table = make_patient_table(300)[["age", "note", "outcome"]]
    table["note"] = [f"saw the patient in room {row} today" for row in range(300)]
    table["age"] = table["age"].mask(table.index < 10)
    pipeline = fit_pipeline(table, FunctionPredictor(lambda x: 1 - x[:, 0]), OperatingPoint(d=0.5))
    outputs = predict_frame(pipeline, pd.DataFrame({"age": np.nan, "note": ["\u732b", None]}))
    assert outputs["reason"].tolist() == ["", "invalid_input"]


def test_validation_scores_supply_the_embedding_of_a_cross_fitted_predictor():
    data = load_dataset(draw_images(300, 0))
    rows, rng = np.arange(300)[::-1], np.random.default_rng(0)
    # On its training rows, the predictor's embedding is far tighter than on new rows.
    predictor = FunctionPredictor(lambda x: x[:, 0, 0, 0] - 127.0, lambda x: np.ones((len(x), 4)))
    scores = replace(predictor.compute_scores(data.x[rows]), embedding=rng.normal(1, 0.2, (300, 4)))
    arguments = data.schema, predictor, data.x, data.y, rows, rows
    pipeline = build_pipeline(*arguments, validation_scores=scores)
    fresh = replace(scores, embedding=rng.normal(1, 0.2, (300, 4)))
    assert pipeline.apply_guards(data.x[rows], fresh).reason.astype(bool).mean() <= 0.03
    assert build_pipeline(*arguments).apply_guards(data.x[rows], fresh).reason.all()


def draw_images(row_count, seed, tint=(1, 1, 0.5)):
    rng = np.random.default_rng(seed)
    images = (rng.integers(0, 256, (row_count, 8, 8, 3)) * tint).astype("uint8")
    return images, (images[:, 0, 0, 0] > 127).astype(int)


@pytest.fixture(scope="module")
def image_pipeline():
    predictor = FunctionPredictor(lambda x: x[:, 0, 0, 0] / 16 - 8, lambda x: x.mean(axis=(1, 2)))
    return fit_pipeline(draw_images(1000, 0), predictor, OperatingPoint(coverage=0.9))


def test_images_are_guarded_by_their_embedding_and_coverage_is_met(image_pipeline):
    unfamiliar = image_pipeline.predict(draw_images(200, 1, (1, 0.3, 1))[0])
    assert (unfamiliar["reason"] == "out_of_distribution").all()
    familiar = image_pipeline.predict(draw_images(5000, 2)[0])
    assert 1 - familiar["abstain"].mean() == pytest.approx(0.9, abs=0.02)


def assert_graph_matches_numpy(pipeline, x):
    import keras

    scores = pipeline.predictor.compute_scores(x)
    arrays = {name: value for name, value in vars(scores).items() if value is not None}
    tensors = Scores(**{n: keras.ops.convert_to_tensor(v, "float32") for n, v in arrays.items()})
    guarded = pipeline.apply_guards(keras.ops.convert_to_tensor(x), tensors, keras.ops)
    actual, expected = pipeline.policy.decide(guarded, keras.ops), pipeline.decide(x)
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            np.asarray(actual_field, float), expected_field, rtol=1e-4, atol=1e-6
        )


def test_keras_ops_decide_tables_as_numpy_does(pipeline, frame):
    assert_graph_matches_numpy(pipeline, pipeline.schema.encode(frame))


def test_keras_ops_decide_images_as_numpy_does(image_pipeline):
    x = np.concatenate([draw_images(20, 1, (1, 0.3, 1))[0], draw_images(20, 2)[0]])
    x[-1] = 0
    assert_graph_matches_numpy(image_pipeline, x)


def test_pipeline_without_guards_passes_scores_through(pipeline):
    bare = replace(pipeline, guards=(), subgroups=())
    scores = pipeline.predictor.compute_scores(np.ones((2, 6), "float32"))
    assert bare.apply_guards(["any", "input"], scores).reason is None


@pytest.mark.parametrize(
    ("column", "expected"), [("timestamp", ""), ("ticket", ""), ("amount", "invalid_input")]
)
def test_only_numbers_that_increase_with_time_may_outgrow_their_range(column, expected):
    rng = np.random.default_rng(0)
    timestamps = np.sort(rng.integers(1_700_000_000, 1_710_000_000, 400))
    tickets, amounts = rng.integers(0, 4, 400).cumsum(), rng.normal(size=400).round(2)
    table = pd.DataFrame({"timestamp": timestamps, "ticket": tickets, "amount": amounts})
    data, split = split_dataset(load_dataset(table.assign(y=amounts > 0)), 0)
    predictor, rows = FunctionPredictor(lambda x: 9 + 0 * x[:, 0]), split.development
    pipeline = build_pipeline(data.schema, predictor, data.x, data.y, rows, rows)
    pipeline = SelectivePipeline.from_json(json.loads(json.dumps(pipeline.to_json())), predictor)
    later = table.tail(1).assign(**{column: table[column].max() + 50 * np.ptp(table[column])})
    assert predict_frame(pipeline, later)["reason"].tolist() == [expected]
