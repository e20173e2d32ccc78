import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_risan.inputs.table.cells import (
    count_values,
    fold_text,
    fold_texts,
    normalize_text,
    to_text,
)


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("Straße", "STRASSE"),
        ("île", "I\u0302LE"),
        ("abc", "\uff21\uff22\uff23"),
        ("new york", " New\u00a0 York. "),
        ("50 μg", "50 µg"),
        ("7", "7.00"),
    ],
)
def test_variants_normalize_to_the_same_text(text, variant):
    assert normalize_text(text) == normalize_text(variant)


def test_accents_and_decimals_stay_distinct():
    assert len({normalize_text(text) for text in ("ile", "île", "7", "7.5", "70")}) == 5


@settings(derandomize=True)
@given(st.lists(st.text()))
def test_vectorized_folding_equals_scalar_folding(texts):
    assert fold_texts(pa.array(texts, pa.large_string())).to_pylist() == list(map(fold_text, texts))


def test_typed_cells_are_formatted_independently():
    cells = pd.Series([1, True, 2.0, 2.5, None, np.nan, b"x", "a\0b", "\ud800"], dtype=object)
    assert to_text(cells).tolist() == ["1", "True", "2", "2.5", "", "", "x", "a\0b", "?"]
    assert to_text(pd.Series([3.0, None, 0.5])).tolist() == ["3", "", "0.5"]


def test_values_are_counted_by_falling_frequency_without_missing_cells():
    counts = count_values(pd.Series(["b", "C", "c ", "a", "N/A", None]))
    assert list(counts.items()) == [("c", 2), ("a", 1), ("b", 1)]
