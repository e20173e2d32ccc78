import numpy as np
import pytest
from support.data_tables import insert_columns, make_independent_rows

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset
from keras_risan.data.splits import split_dataset
from keras_risan.utils.errors import RisanError

FRAME = make_independent_rows(400)
IS_YES = (FRAME["y"] == "yes").to_numpy()
RANDOM = np.random.default_rng(1).random(400)


def prepare(frame, **options):
    return split_dataset(load_dataset(frame, ReadOptions(**options)), 0)[0]


def get_feature_names(data):
    return [column.name for column in data.schema.features]


@pytest.mark.parametrize(
    "values",
    [
        np.where(IS_YES, RANDOM, np.nan),
        np.where(IS_YES & (RANDOM < 0.5), RANDOM, np.nan),
        np.where(IS_YES, np.where(RANDOM < 0.5, "price", "moved"), ""),
        np.where(IS_YES, "2024-03-15", "NA"),
    ],
    ids=["number", "half of the class", "category", "date"],
)
def test_column_filled_for_one_class_is_left_out(values):
    data = prepare(insert_columns(FRAME, closed=values))
    assert get_feature_names(data) == ["a", "b", "c"]
    assert any("'closed' is filled only where the label is 'yes'" in note for note in data.notes)
    np.testing.assert_array_equal(data.x, data.schema.encode(FRAME))


def test_column_kept_by_the_user_gets_a_warning():
    frame = insert_columns(FRAME, closed=np.where(IS_YES, RANDOM, np.nan))
    data = prepare(frame, columns={"closed": "number"})
    assert "closed" in get_feature_names(data)
    assert ["'closed'" in line for line in data.warnings] == [True]


@pytest.mark.parametrize(
    "is_filled",
    [RANDOM < 0.3, np.where(IS_YES, 0.8, 0.2) > RANDOM, IS_YES & (RANDOM < 0.03)],
    ids=["unrelated", "informative", "rare"],
)
def test_ordinary_missing_values_are_kept(is_filled):
    data = prepare(insert_columns(FRAME, lab=np.where(is_filled, RANDOM, np.nan)))
    assert ("lab" in get_feature_names(data), data.warnings) == (True, [])


def test_test_rows_do_not_affect_the_decision():
    FRAME.assign(closed=RANDOM, a=FRAME["a"] + 9).to_csv("test.csv", index=False)
    frame = insert_columns(FRAME, closed=np.where(IS_YES, RANDOM, np.nan))
    assert "closed" not in get_feature_names(prepare(frame, test="test.csv"))


def test_column_that_predicts_the_label_gets_a_warning():
    frame = insert_columns(FRAME, billed=IS_YES * (1 + RANDOM))
    assert ["`columns={'billed': 'ignore'}`" in line for line in prepare(frame).warnings] == [True]
    assert not prepare(frame, columns={"billed": "ignore"}).warnings


def test_column_that_predicts_a_continuous_target_gets_a_warning():
    data = prepare(FRAME.assign(y=2 * FRAME["b"]))
    assert ["'b' alone" in line for line in data.warnings] == [True]


def test_only_a_leaking_column_raises():
    with pytest.raises(RisanError, match=r"No column is left.*'closed'"):
        prepare(insert_columns(FRAME[["y"]], closed=np.where(IS_YES, RANDOM, np.nan)))
