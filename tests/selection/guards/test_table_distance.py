import numpy as np
import pytest

from keras_risan.selection.guards.base import GuardInputs
from keras_risan.selection.guards.table_distance import TableDistanceGuard

KINDS = ["number", "number", "number", "number", "category", "date"]


def draw_values(row_count, seed):
    """Return three nearly collinear sizes, a heavy-tailed amount, a size category and a date."""
    rng = np.random.default_rng(seed)
    size = rng.normal(size=row_count)
    sizes = size + 0.1 * rng.normal(size=(3, row_count))
    amount = np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(0, 2, row_count))
    return np.column_stack([*sizes, amount, size > 0.5, rng.integers(0, 99, row_count)]).astype(
        "float32"
    )


def fit_guard(row_count=2000):
    return TableDistanceGuard.fit(draw_values(row_count, 0), KINDS, np.arange(row_count), 0.005)


GUARD = fit_guard()


@pytest.mark.parametrize("row_count", [30, 200, 2000])
def test_familiar_rows_are_rarely_rejected(row_count):
    assert (
        fit_guard(row_count).check_rows(GuardInputs(draw_values(20_000, 1))).is_rejected.mean()
        < 0.01
    )


def test_impossible_combination_of_ordinary_values_is_rejected_with_its_column():
    result = GUARD.check_rows(GuardInputs(np.array([[1, -1, 1, 1, 1, 50]], "float32")))
    assert (result.is_rejected[0], result.value_index[0]) == (True, 1)


@pytest.mark.parametrize("indices", [[0], [0, 1], [1, 2, 3, 4]])
def test_missing_values_in_correlated_columns_are_not_out_of_distribution(indices):
    values = draw_values(2000, 1)
    values[:, indices] = np.nan
    assert GUARD.check_rows(GuardInputs(values)).is_rejected.mean() < 0.005


def test_later_date_is_not_out_of_distribution():
    assert not GUARD.check_rows(
        GuardInputs(np.array([[0, 0, 0, 1, 0, 1e5]], "float32"))
    ).is_rejected[0]


def test_constant_columns_give_no_guard():
    assert TableDistanceGuard.fit(np.ones((50, 2)), ["number"] * 2, np.arange(50), 0.005) is None
