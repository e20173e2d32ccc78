import numpy as np
import pandas as pd
import pytest
from support.tabular import build_training_data, make_mixed_table

from keras_risan.predictors.tabular.features import compute_dense_features, find_category_indices
from keras_risan.training.tabular.feature_fitting import (
    TableLayout,
    fit_category_terms,
    fit_dense_features,
    get_feature_slots,
)


@pytest.fixture(scope="module")
def data():
    return build_training_data(make_mixed_table(2000))


def test_each_dense_feature_depends_only_on_its_own_slot(data):
    arrays = fit_dense_features(data, TableLayout.from_data(data), 8)
    features, slots = compute_dense_features(np, data.x, arrays), get_feature_slots(arrays)
    for slot in range(data.x.shape[1]):
        changed = data.x.copy()
        changed[:, slot] = changed[::-1, slot]
        is_changed = (compute_dense_features(np, changed, arrays) != features).any(axis=0)
        assert set(slots[is_changed]) == {slot}


def test_a_date_28_years_later_has_the_features_of_the_last_training_date(data):
    layout = TableLayout.from_data(data)
    x = np.repeat(data.x[:1], 2, axis=0)
    x[:, layout.dates[0]] = data.x[:, layout.dates[0]].max() + np.array([0, 10_227])
    features = compute_dense_features(np, x, fit_dense_features(data, layout, 8))
    np.testing.assert_allclose(features[0], features[1], atol=0.01)


def test_category_indices_identify_the_values_of_each_term(data):
    slots = TableLayout.from_data(data).categories
    arrays = fit_category_terms(data, slots)
    x = data.x[data.split.development]
    indices = find_category_indices(np, x, arrays)
    assert indices.shape[1] == 3  # Two columns and their pair.
    for term, term_slots in enumerate(arrays["term_slots"].T):
        expected = pd.factorize(pd.Series(map(tuple, x[:, term_slots])))[0]
        np.testing.assert_array_equal(pd.factorize(indices[:, term])[0], expected)


@pytest.mark.parametrize("code", [-1, np.nan, np.inf, 1e9])
def test_a_code_absent_from_training_maps_to_the_unseen_index(data, code):
    arrays = fit_category_terms(data, TableLayout.from_data(data).categories)
    indices = find_category_indices(np, np.full_like(data.x[:1], code), arrays)
    assert (indices == len(arrays["keys"]) - 1).all()
