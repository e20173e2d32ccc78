import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.synthetic import make_logistic_data, make_patient_table

import keras_risan as kr

FRAME = make_patient_table(800).astype({"site": "category"}).sample(frac=1, random_state=0)
LABELS = FRAME.pop("outcome")


@pytest.fixture(scope="module")
def classifier():
    return kr.RISANClassifier(d=0.2, epochs=8).fit(FRAME[:500], LABELS[:500])


@parametrize_with_checks([kr.RISANClassifier(epochs=3)])
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_decisions_keep_the_index_and_match_columns_by_name(classifier):
    decisions = classifier.decide(FRAME[500:].iloc[:, ::-1])
    assert decisions.index.equals(FRAME.index[500:])
    assert (decisions["best_guess"] == LABELS[500:]).mean() > 0.8


def test_pickled_estimator_decides_the_same(classifier):
    copy = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(copy.abstain(FRAME), classifier.abstain(FRAME))


def test_cost_scorer_is_the_negated_cost_risk(classifier):
    costs = np.where(classifier.abstain(FRAME), 0.2, classifier.predict(FRAME) != LABELS)
    assert kr.cost_scorer()(classifier, FRAME, LABELS) == pytest.approx(-costs.mean())


def test_grid_search_over_a_sparse_pipeline_selects_the_scored_cost():
    x, y, _ = make_logistic_data(400)
    pipeline = make_pipeline(StandardScaler(with_mean=False), kr.RISANClassifier(epochs=4))
    grid = {"risanclassifier__d": [0.001, 0.3]}
    search = GridSearchCV(pipeline, grid, scoring=kr.cost_scorer(0.3), cv=2)
    assert search.fit(sparse.csr_array(x), y).best_params_ == {"risanclassifier__d": 0.3}


def test_fit_leaves_the_global_random_state_unchanged():
    np.random.seed(5)
    kr.RISANClassifier(epochs=1).fit(*make_logistic_data(50)[:2])
    assert np.random.rand() == np.random.RandomState(5).rand()
