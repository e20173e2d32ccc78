import numpy as np
import pytest
from sklearn.covariance import LedoitWolf

from keras_risan.selection.guards.mahalanobis import MahalanobisModel, select_distance_threshold


def test_distances_match_ledoit_wolf():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(10, 10))
    features, queries = rng.normal(size=(2, 60, 10)) @ mixing
    actual = MahalanobisModel.fit(features).compute_distances(queries)
    np.testing.assert_allclose(actual, LedoitWolf().fit(features).mahalanobis(queries), rtol=1e-3)


def test_distance_is_to_the_nearest_class_mean():
    y = np.arange(300) % 3
    features = np.random.default_rng(0).normal(size=(300, 4)) + 10 * np.eye(4)[y]
    queries = 10 * np.array([[0, 0, 1, 0], [0.5, 0.5, 0, 0]])
    at_mean, between_means = MahalanobisModel.fit(features, y).compute_distances(queries)
    assert at_mean < 1
    assert between_means > 30


def test_model_stores_no_row_even_of_a_class_with_one_row():
    features, y = np.random.default_rng(0).normal(size=(30, 100)), np.append(np.zeros(29, int), 1)
    model = MahalanobisModel.fit(features, y)
    span = np.linalg.qr(np.column_stack([model.means.T, model.basis]))[0]
    residual_norms = np.linalg.norm(features[:-1] - features[:-1] @ span @ span.T, axis=1)
    assert residual_norms.min() > 1
    assert np.linalg.norm(model.means - features[-1], axis=1).min() > 5


@pytest.mark.parametrize("row_count", [25, 100, 400, 3000])
def test_threshold_rarely_rejects_more_than_the_rate(row_count):
    samples = np.random.default_rng(0).exponential(size=(200, row_count))
    rates = np.exp([-select_distance_threshold(s, np.arange(row_count), 0.02) for s in samples])
    assert np.mean(rates > 0.02) < 0.2
    assert 0.004 < rates.mean() < 0.018
