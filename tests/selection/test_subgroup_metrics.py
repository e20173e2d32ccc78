from dataclasses import replace

import numpy as np
import pytest
from support.selection import make_labeled_scores, with_score_fields

from keras_risan.selection.intervals import compute_interval
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores, Scores
from keras_risan.selection.subgroup_metrics import compute_subgroup_metrics, find_worse_subgroups
from keras_risan.selection.subgroups import Subgrouping

SUBGROUPS = [Subgrouping(f"column {index}", index, [], list("abcd")) for index in range(15)]


def draw_rows(seed, worse_rate, group_size=1):
    """Return answered rows with a 10% error, except in subgroup "b" of column 3."""
    rng = np.random.default_rng(seed)
    groups = np.arange(1500) // group_size
    codes = rng.integers(0, 4, (1500, 15))[groups]
    is_error = rng.random(1500)[groups] < np.where(codes[:, 3] == 1, worse_rate, 0.1)
    return with_score_fields(
        make_labeled_scores(np.full(1500, 5), 1 - is_error, groups), subgroups=codes
    )


def test_subgroup_with_twice_the_error_is_reported():
    (worse,) = find_worse_subgroups(Policy(), draw_rows(0, 0.23), SUBGROUPS)
    assert (worse["column"], worse["label"]) == ("column 3", "b")
    assert worse["selective_risk_interval"][0] > worse["other_risk"]


@pytest.mark.parametrize("group_size", [1, 10])
def test_false_reports_are_controlled_across_all_subgroups(group_size):
    reports = [
        find_worse_subgroups(Policy(), draw_rows(seed, 0.1, group_size), SUBGROUPS)
        for seed in range(40)
    ]
    assert sum(map(bool, reports)) <= 4


def test_metrics_by_value_match_hand_computed_values():
    rows = make_labeled_scores([5, 5, 0, 5, 0], [1, 0, 1, 1, 1])
    first, second, third = compute_subgroup_metrics(Policy(), rows, np.array(list("xxxyz")))
    assert (first["label"], first["n"], first["selective_risk"]) == ("x", 3, 0.5)
    assert first["coverage_interval"] == compute_interval(2, 3)
    assert (second["coverage"], second["selective_risk"]) == (1, 0)
    assert third["selective_risk"] is None
    assert not first["is_worse"]


def test_metrics_by_value_apply_the_weights():
    rows = replace(make_labeled_scores([5, 0, 0], [1, 1, 1]), weights=np.array([18.0, 1, 1]))
    (result,) = compute_subgroup_metrics(Policy(), rows, np.array(list("xxx")))
    assert (result["n"], result["labeled_count"], result["coverage"]) == (20, 3, 0.9)


def test_regression_subgroup_with_larger_errors_is_marked():
    values = np.repeat(["precise", "noisy"], [300, 100])
    y = np.random.default_rng(0).normal(size=400) * np.where(values == "noisy", 2, 1)
    rows = LabeledScores(Scores(np.zeros((400, 1)), np.ones((400, 1))), y, np.arange(400))
    results = compute_subgroup_metrics(Policy(), rows, values)
    assert [result["is_worse"] for result in results] == [False, True]
    assert results[1]["selective_risk_interval"][0] < 4 < results[1]["selective_risk_interval"][1]
