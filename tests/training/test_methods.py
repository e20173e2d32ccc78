import numpy as np
import pytest
from support.synthetic import make_blobs, make_logistic_data
from support.training import create_plan, fit_and_evaluate

import keras_risan as kr
from keras_risan.training import features
from keras_risan.training.fitting import fit_plan
from keras_risan.training.methods import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_method_learns_and_meets_the_coverage(method):
    x, y, _ = make_logistic_data(3400)
    overrides = {"members": 3, "widths": [32]} if "svm" in method else {}
    epochs = None if "selectivenet" in method else 15  # Its selection head learns slowly.
    test = fit_and_evaluate(
        x, y, 400, method=method, coverage=0.7, epochs=epochs, overrides=overrides
    )
    assert test["accuracy"] > 0.76
    assert test["selective_risk"] < 0.9 * test["always_answer"]
    assert test["coverage"] == pytest.approx(0.7, abs=3 * np.sqrt(0.21 / 400 + 0.21 / 3000))


@pytest.mark.parametrize(("class_count", "deviation"), [(2, 2.5), (10, 1.5), (100, 0.9)])
def test_default_costs_less_than_always_answering_or_abstaining(class_count, deviation):
    test = fit_and_evaluate(*make_blobs(3000, class_count, deviation=deviation), 2000, epochs=8)
    assert 0.15 < test["coverage"] < 0.95
    assert test["cost_risk"] < min(0.1, test["always_answer"])


@pytest.mark.parametrize(("method", "max_ratio"), [("selectivenet", 0.3), ("mc-dropout", 0.9)])
def test_regression_abstains_where_the_squared_error_is_large(method, max_ratio):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 2))
    y = 500 + 100 * x[:, 0] + rng.normal(size=2000) * np.where(x[:, 0] > 0.6, 40, 5)
    test = fit_and_evaluate(x, y, 1000, method=method, coverage=0.6, epochs=25)
    assert test["accuracy"] is None
    assert 20 < test["selective_risk"] < max_ratio * test["always_answer"]


def test_features_expanded_per_batch_train_the_same_model(monkeypatch):
    plan = create_plan(*make_blobs(200, 2), method="softmax", epochs=2)
    expected = fit_plan(plan).calibration.scores.logits
    monkeypatch.setattr(features, "_MAX_CACHED_VALUES", 0)
    np.testing.assert_allclose(fit_plan(plan).calibration.scores.logits, expected, atol=1e-4)


def test_svm_rejects_too_many_rows():
    with pytest.raises(kr.RisanError, match="limit of 3,000"):
        fit_and_evaluate(*make_logistic_data(4000)[:2], 3500, method="dh-svm")


def test_svm_rejects_more_than_two_classes():
    with pytest.raises(kr.RisanError, match="two classes"):
        fit_and_evaluate(*make_blobs(90, 3), 60, method="sdr-svm")


def test_risan_rejects_a_continuous_target():
    x = make_logistic_data(100)[0]
    with pytest.raises(kr.RisanError, match="continuous"):
        fit_and_evaluate(x, x[:, 0], 60, method="risan")
