import numpy as np
import pandas as pd
import pytest
from support.selection import FunctionPredictor, fit_pipeline, predict_frame

from keras_risan.selection.guards.unknown_category import count_unseen_values


def make_plans(rare_plan_count=0):
    """The trial plan, whose code is 2, decides the label. The color has no effect."""
    rng = np.random.default_rng(0)
    plans = rng.choice(["basic", "plus", "trial"], 1000, p=[0.5, 0.4, 0.1]).astype(object)
    plans[:rare_plan_count] = [f"custom {index}" for index in range(rare_plan_count)]
    usage = rng.normal(size=1000).round(3)
    y = np.where((plans == "trial") | (usage > 1.5), "yes", "no")
    return pd.DataFrame(
        {"color": rng.choice(["red", "blue"], 1000), "plan": plans, "usage": usage, "y": y}
    )


def predict_row(training_frame, **cells):
    predictor = FunctionPredictor(lambda x: np.where(x[:, 1] == 2, 9, 6 * (x[:, 2] - 1.5)))
    row = pd.DataFrame([{"color": "red", "plan": "basic", "usage": 2.3} | cells])
    outputs = predict_frame(fit_pipeline(training_frame, predictor), row)
    return {name: values[0] for name, values in outputs.items()}


@pytest.mark.parametrize("rare_plan_count", [0, 1], ids=["no rare value", "one stray value"])
def test_unknown_value_in_a_decisive_column_abstains_with_a_best_guess(rare_plan_count):
    row = predict_row(make_plans(rare_plan_count), plan="free trial")
    assert (row["abstain"], row["reason"], row["reason_column"]) == (
        True,
        "unknown_category",
        "plan",
    )
    assert row["best_guess"] == 1


def test_unknown_value_in_an_irrelevant_column_is_answered():
    assert not predict_row(make_plans(), color="green")["abstain"]


def test_unknown_value_is_answered_if_held_out_rows_had_unseen_values():
    assert not predict_row(make_plans(rare_plan_count=15), plan="free trial")["abstain"]


def test_missing_value_is_not_an_unknown_category():
    plans = make_plans()
    plans.loc[:20, "plan"] = None
    assert not predict_row(plans, plan=None)["abstain"]


def test_values_confined_to_one_group_or_to_held_out_rows_are_unseen():
    codes, groups = np.array([0, 0, 1, 1, 2, np.nan, -1]), np.array([0, 1, 2, 2, 3, 4, 5])
    every_row = np.ones(7, bool)
    assert count_unseen_values(codes, groups, every_row, every_row) == 4
    is_training = np.array([1, 0, 1, 1, 0, 0, 0], bool)
    assert count_unseen_values(codes, groups, is_training, ~is_training) == 2
