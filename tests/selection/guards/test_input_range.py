import numpy as np
import pytest

from keras_risan.selection.guards.base import ValueLayout
from keras_risan.selection.guards.input_range import InputRangeGuard

X = np.random.default_rng(0).normal(100, 5, (200, 8)).astype("float32")


def make_layout(kinds):
    return ValueLayout(kinds, range(len(kinds)), range(len(kinds)))


def check_rows(x, rows, layout):
    return InputRangeGuard.fit(x, layout).check_rows(layout.extract_inputs(rows))


def make_invalid_rows():
    rows = np.tile(X[0], (6, 1))
    rows[1, 0], rows[2, 3], rows[3, 5], rows[4], rows[5] = np.nan, np.inf, 1e4, np.nan, 70
    return rows


def test_array_rows_with_nan_or_distant_values_are_rejected():
    assert (
        check_rows(X, make_invalid_rows(), ValueLayout()).is_rejected.tolist()
        == [False] + [True] * 5
    )


def test_table_rows_may_lack_some_values_and_the_cause_is_named():
    result = check_rows(X, make_invalid_rows(), make_layout(["number"] * 8))
    assert result.is_rejected.tolist() == [False, False] + [True] * 4
    assert result.value_index.tolist() == [-1, -1, 3, 5, -1, -1]


def test_later_date_is_accepted_but_an_unparsable_or_far_earlier_one_is_not():
    rows = np.array([[100, 1e5], [100, np.inf], [100, -1e5]])
    result = check_rows(X[:, :2], rows, make_layout(["number", "date"]))
    assert result.is_rejected.tolist() == [False, True, True]


def test_text_slots_are_ignored():
    rows = np.tile(X[0], (3, 1))
    rows[0, :7], rows[1, 7], rows[2, 7] = 1e9, 1e9, np.nan
    result = check_rows(X, rows, ValueLayout(["number"], [7], [1], has_opaque_columns=True))
    assert result.is_rejected.tolist() == [False, True, False]


def test_blank_rescaled_and_out_of_range_images_are_rejected():
    images = np.random.default_rng(0).integers(0, 256, (20, 4, 4, 3)).astype("uint8")
    image = images[0].astype("float32")
    rows = np.stack([image, image * 0, image / 255, image * 2, image * np.nan])
    assert check_rows(images, rows, ValueLayout()).is_rejected.tolist() == [False] + [True] * 4


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        (np.linspace(5_000, 200_000, 500), [True, True, True, True, False]),
        (np.arange(1, 2_000), [True, True, False, False, False]),
        (np.linspace(0, 200_000, 500), [True, True, False, False, False]),
        (np.linspace(-5, 200_000, 500), [False] * 5),
    ],
    ids=["well above zero", "counts from one", "from zero", "signed"],
)
def test_placeholders_are_rejected_where_training_rules_them_out(training, expected):
    x = np.column_stack([training * 0, training])
    rows = np.column_stack([np.zeros(5), [-999, -1, 0, 36, 2_000]])
    result = check_rows(x, rows, make_layout(["number"] * 2))
    assert result.is_rejected.tolist() == expected
    assert result.value_index.tolist() == [1 if is_rejected else -1 for is_rejected in expected]
