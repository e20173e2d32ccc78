from dataclasses import replace

import numpy as np
from support.selection import draw_labeled_scores, make_scores

from keras_risan.selection.scores import LabeledScores, Scores


def test_embedding_is_never_stored():
    scores = replace(make_scores([1, 2]), embedding=np.ones((2, 3)))
    assert set(scores.to_arrays()) == {"logits", "margin"}


def test_from_outputs_ignores_other_heads():
    outputs = make_scores([1, 2]).to_arrays() | {"rho": np.ones(2)}
    assert len(Scores.from_outputs(outputs)) == 2


def test_concatenation_keeps_guard_results_of_some_parts():
    rejected = replace(make_scores([1]), reason=np.array([2], "int32"))
    assert Scores.concatenate([make_scores([1, 2]), rejected]).reason.tolist() == [0, 0, 2]


def test_concatenation_and_indexing_keep_weights_aligned():
    weighted = replace(draw_labeled_scores(2), weights=np.array([20.0, 1.0]))
    rows = LabeledScores.concatenate([draw_labeled_scores(1), weighted])
    assert rows[::-1].weights.tolist() == [1, 20, 1]


def test_split_groups_keeps_each_group_on_one_side():
    rows = draw_labeled_scores(100, groups=np.arange(100) // 10)
    first, second = rows.split_groups(0.2)
    assert first.sum() == 20
    assert not set(rows.groups[first]) & set(rows.groups[second])
