import json

import numpy as np
import pytest
from support.selection import make_labeled_scores, with_score_fields

from keras_risan.selection.guards.base import GuardInputs
from keras_risan.selection.guards.out_of_distribution import EmbeddingGuard
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores


def draw_rows(row_count, classes, seed, deviation=1.0):
    rng = np.random.default_rng(seed)
    y = rng.choice(classes, row_count)
    centers = np.random.default_rng(99).normal(size=(40, 64))
    noise = deviation * rng.normal(size=(row_count, 64)) * np.linspace(0.2, 1, 64)
    rows = make_labeled_scores(2 * rng.normal(size=row_count), y)
    return with_score_fields(rows, embedding=centers[y] + noise)


def fit_guard(rows, confidence_model=None):
    return EmbeddingGuard.fit(rows, np.ones(len(rows), bool), 0.02, confidence_model)


def get_rejections(guard, rows):
    return guard.check_rows(GuardInputs(None, None, rows.scores)).is_rejected


FRESH = draw_rows(5000, [0, 1], 2)


@pytest.mark.parametrize(("row_count", "class_count"), [(40, 2), (150, 2), (1000, 2), (1000, 30)])
def test_new_classes_are_rejected_at_a_cost_of_at_most_two_points(row_count, class_count):
    classes = np.arange(class_count)
    guard = fit_guard(draw_rows(row_count, classes, 0), Policy())
    assert get_rejections(guard, draw_rows(5000, classes, 1)).mean() <= 0.02
    assert get_rejections(guard, draw_rows(500, np.arange(30, 40), 2)).mean() > 0.95


def test_budget_goes_to_the_rows_that_would_be_answered():
    rows, is_confident = draw_rows(2000, [0, 1], 0), np.abs(FRESH.scores.logits[:, 1]) > 1
    uniform, discounted = (
        get_rejections(fit_guard(rows, model), FRESH) for model in (None, Policy())
    )
    assert discounted[is_confident].sum() > 1.4 * uniform[is_confident].sum()
    assert discounted.mean() <= 0.02


def test_threshold_allows_for_a_network_that_overfits_its_training_rows():
    rows = LabeledScores.concatenate([draw_rows(1000, [0, 1], 0, 0.6), draw_rows(200, [0, 1], 1)])
    guard = EmbeddingGuard.fit(rows, np.arange(1200) < 1000, 0.02)
    assert get_rejections(guard, FRESH).mean() <= 0.02


def test_threshold_allows_for_copies_within_a_group():
    guard = fit_guard(draw_rows(60, [0, 1], 0)[np.repeat(np.arange(60), 10)])
    assert get_rejections(guard, FRESH).mean() <= 0.02


def test_guard_survives_json():
    guard = fit_guard(FRESH[:300], Policy())
    restored = EmbeddingGuard.from_json(json.loads(json.dumps(guard.to_json(), allow_nan=False)))
    assert (get_rejections(restored, FRESH) == get_rejections(guard, FRESH)).all()


def test_constant_embedding_rejects_nothing():
    rows = with_score_fields(FRESH[:50], embedding=np.ones((50, 8), "float32"))
    assert not get_rejections(fit_guard(rows, Policy()), rows).any()
