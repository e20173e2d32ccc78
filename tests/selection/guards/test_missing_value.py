from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from support.selection import FunctionPredictor, fit_pipeline, predict_frame

from keras_risan.selection.guards.missing_value import MissingValueGuard
from keras_risan.selection.scores import OUT_OF_DISTRIBUTION


def make_table(weights, row_count=1000, offset=0.0):
    """Return rows whose true log-odds are linear, and the predictor that computes them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, len(weights))).round(3)
    frame = pd.DataFrame(x).add_prefix("x")
    frame["y"] = np.where(x @ weights + offset + rng.logistic(size=row_count) > 0, "yes", "no")
    return frame, FunctionPredictor(lambda x: x @ weights + offset)


def get_causes(pipeline, frame, *blank_columns):
    """Return the columns that are blamed once `blank_columns` are missing in every row."""
    outputs = predict_frame(pipeline, frame.head(50).assign(**dict.fromkeys(blank_columns, np.nan)))
    return set(outputs["reason_column"][outputs["reason"] == "out_of_distribution"])


def test_missing_value_in_a_decisive_column_abstains_with_a_best_guess():
    frame, predictor = make_table([6, 3, 0])
    row = pd.DataFrame([{"x0": np.nan, "x1": 1.5, "x2": 0.0}])
    outputs = predict_frame(fit_pipeline(frame, predictor), row)
    fields = [outputs[name][0] for name in ("abstain", "reason", "reason_column", "best_guess")]
    assert fields == [True, "out_of_distribution", "x0", 1]


def test_missing_value_in_an_irrelevant_column_is_accepted():
    frame, predictor = make_table([6, 3, 0])
    assert get_causes(fit_pipeline(frame, predictor), frame, "x2") == set()


@pytest.mark.parametrize(("missing_count", "expected"), [(3, {"x0"}), (10, set())])
def test_column_is_exempt_once_training_had_enough_missing_values(missing_count, expected):
    frame, predictor = make_table([6, 3, 0])
    frame.loc[: missing_count - 1, "x0"] = np.nan
    pipeline = fit_pipeline(frame, predictor)
    assert get_causes(pipeline, frame, "x0") == expected
    assert get_causes(pipeline, frame[missing_count:], "x1") == {"x1"}


def test_weak_columns_add_up():
    frame, predictor = make_table([2, *[0.15] * 5, *[0] * 6])
    pipeline = fit_pipeline(frame, predictor)
    assert get_causes(pipeline, frame, "x1") == set()
    assert len(get_causes(pipeline, frame, "x1", "x2", "x3", "x4")) == 1


def test_column_that_only_detects_a_rare_class_is_guarded():
    frame, predictor = make_table([10, 0, 0], 4000, offset=-21)
    assert (frame["y"] == "yes").mean() < 0.03
    assert get_causes(fit_pipeline(frame, predictor), frame, "x0") == {"x0"}


def test_sparse_missing_values_in_a_wide_array_reject_few_familiar_rows():
    frame, predictor = make_table([1] * 200)
    x, y = frame.drop(columns="y").to_numpy(copy=True), frame["y"]
    x[np.random.default_rng(1).random(x.shape) < 0.004] = np.nan
    pipeline = fit_pipeline((x, y), predictor)
    assert (pipeline.compute_scores(x).reason == OUT_OF_DISTRIBUTION).mean() < 0.015
    x[:, :30] = np.nan
    assert (pipeline.compute_scores(x).reason == OUT_OF_DISTRIBUTION).all()


def test_predictor_that_raises_on_missing_values_is_still_fitted():
    @dataclass
    class StrictPredictor(FunctionPredictor):
        def compute_scores(self, x):
            return super().compute_scores(np.asarray_chkfinite(x))

    frame, predictor = make_table([6, 3])
    pipeline = fit_pipeline(frame, StrictPredictor(predictor.compute_log_odds))
    assert not any(isinstance(guard, MissingValueGuard) for guard in pipeline.guards)
