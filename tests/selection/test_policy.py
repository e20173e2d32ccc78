from dataclasses import replace

import numpy as np
import pytest
from support.selection import make_scores

from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import DECISION_FIELDS, Policy, format_decisions
from keras_risan.selection.scores import Scores
from keras_risan.utils.errors import RisanError

POLICY = Policy(OperatingPoint(d=0.1), thresholds=[2.0], rejects_out_of_distribution=True)
SCORES = replace(
    make_scores([5, 1, 5, 5, 5, np.nan]),
    reason=np.array([0, 0, 2, 3, 4, 0]),
    reason_column=np.array([-1, -1, 0, 1, -1, -1]),
)


def test_each_abstention_has_a_reason_and_column():
    outputs = format_decisions(POLICY.decide(SCORES), ["no", "yes"], ["age", "plan"])
    assert tuple(outputs) == DECISION_FIELDS
    assert outputs["prediction"].tolist() == ["yes", "", "", "", "", ""]
    assert outputs["reason"].tolist() == [
        "",
        "low_confidence",
        "invalid_input",
        "unknown_category",
        "out_of_distribution",
        "invalid_input",
    ]
    assert outputs["reason_column"].tolist() == ["", "", "age", "plan", "", ""]


def test_rejected_valid_rows_keep_their_best_guess_at_zero_confidence():
    decisions = POLICY.decide(SCORES)
    assert decisions.guess[3:5].tolist() == [1, 1]
    assert decisions.confidence[2:].tolist() == [0, 0, 0, 0]


def test_native_rule_ignores_only_the_out_of_distribution_guard():
    assert Policy().decide(SCORES).abstain.tolist() == [False, True, True, True, False, True]


def test_subgroup_thresholds_follow_the_subgroup_code():
    scores = replace(make_scores([3, 3]), subgroups=np.array([[0, 1], [1, 0]], "uint8"))
    policy = replace(POLICY, thresholds=[2.0, 4.0], subgroup_index=1)
    assert policy.decide(scores).abstain.tolist() == [True, False]


def test_top_k_and_probabilities_use_the_labels():
    scores = Scores(np.log([[0.2, 0.7, 0.1]]), np.ones((1, 1)))
    outputs = format_decisions(
        Policy().decide(scores), ["a", "b", "c"], top_k=5, probabilities=True
    )
    assert [outputs[f"top_{rank}"][0] for rank in (1, 2, 3)] == ["b", "a", "c"]
    assert "top_4" not in outputs
    assert outputs["top_2_probability"] == pytest.approx([0.2])
    assert outputs["probability_c"] == pytest.approx([0.1])


def test_regression_predicts_nan_on_abstention_and_has_no_top_k():
    decisions = Policy().decide(Scores(np.array([[7.0], [8.0]]), np.array([[1.0], [-1.0]])))
    np.testing.assert_array_equal(format_decisions(decisions, None)["prediction"], [7, np.nan])
    with pytest.raises(RisanError, match="require classes"):
        format_decisions(decisions, None, top_k=2)


def test_negative_top_k_is_rejected():
    with pytest.raises(RisanError, match="`top_k` must be 0 or more"):
        format_decisions(POLICY.decide(SCORES), [0, 1], top_k=-1)
