import numpy as np
import pandas as pd
import pytest

from keras_risan.inputs.schema import UNKNOWN_CATEGORY
from keras_risan.inputs.table.categorical import CategoryColumn
from keras_risan.inputs.table.date import DateColumn
from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.inputs.table.text import TextColumn
from keras_risan.models.layers.table_features import TableFeatures
from keras_risan.models.tabular.text_features import TextFeatures

NUMBER, CATEGORY, DATE = NumberColumn("amount"), CategoryColumn("site"), DateColumn("day")


def expand_rows(layer, rows):
    return np.asarray(layer(np.array(rows, "float32")))


def test_features_match_hand_values():
    x = np.array([[0, 0], [2, 1], [4, 0], [np.nan, np.nan]])
    layer = TableFeatures.fit(x, [NUMBER, CATEGORY], bins=2)
    amplitude = 0.5**0.5
    expected = [
        [-((3 / 8) ** 0.5), 0, -amplitude, 0, 1, 0, 0],
        [0, amplitude, -amplitude, 0, 0, 1, 1],
    ]
    np.testing.assert_allclose(expand_rows(layer, [[1, 1], [np.nan, np.nan]]), expected, atol=1e-6)


def test_unknown_category_is_missing_but_the_same_number_is_not():
    layer = TableFeatures.fit(np.array([[0, 0], [np.nan, np.nan]]), [NUMBER, CATEGORY])
    assert expand_rows(layer, [[UNKNOWN_CATEGORY] * 2])[0, 1:].tolist() == [0, 0, 1]


def test_only_the_most_frequent_categories_are_one_hot_encoded():
    codes = np.concatenate([np.arange(500), np.arange(300, 500)])[:, None]
    layer = TableFeatures.fit(codes, [CATEGORY])
    assert expand_rows(layer, [[299], [300], [499]]).sum(axis=1).tolist() == [0, 1, 1]
    assert layer.output_width == 200
    assert TableFeatures.fit(np.tile(codes, 30), [CATEGORY] * 30).output_width == 2048


@pytest.mark.parametrize("days", [np.arange(3.0), np.arange(7.0), np.arange(0, 30, 0.25)])
def test_later_dates_stay_within_the_range_of_the_training_features(days):
    layer = TableFeatures.fit(days[:, None], [DATE], bins=4)
    training, later = expand_rows(layer, days[:, None]), expand_rows(layer, days[:, None] + 200)
    assert (later <= training.max(axis=0) + 0.01).all()
    assert (later >= training.min(axis=0) - 0.01).all()


def test_later_dates_keep_their_weekday_and_season():
    layer = TableFeatures.fit(np.arange(800.0)[:, None], [DATE])
    training, later = expand_rows(layer, [[10], [10 + 7 * 52 * 3]])
    np.testing.assert_allclose(later[1:], training[1:], atol=0.07)
    assert len(later) == 5


def test_text_slots_become_ngram_features_instead_of_numbers():
    text = TextColumn("message")
    slots = text.encode(pd.Series(["card lost", "card arrived", None]))
    numbers = np.array([[1.0, 5.0], [2.0, 3.0], [4.0, 0.0]])
    x = np.column_stack([numbers[:, 0], slots, numbers[:, 1]])
    expected = [
        expand_rows(TableFeatures.fit(numbers), numbers),
        expand_rows(TextFeatures(), slots),
    ]
    layer = TableFeatures.fit(x, [NUMBER, text, NUMBER])
    actual = expand_rows(TableFeatures.from_config(layer.get_config()), x)
    np.testing.assert_allclose(actual, np.concatenate(expected, axis=1), atol=1e-6)


def test_member_axis_is_preserved():
    x = np.random.default_rng(0).normal(size=(6, 2))
    layer = TableFeatures.fit(x, bins=3)
    np.testing.assert_allclose(
        expand_rows(layer, x.reshape(2, 3, 2)).reshape(6, -1), expand_rows(layer, x)
    )
