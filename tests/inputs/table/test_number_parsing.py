from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_risan.inputs.table.number_parsing import (
    infer_decimal_separator,
    parse_numbers,
    parse_numbers_inferring_separator,
)

SWAP_SEPARATORS = str.maketrans(".,", ",.")
FORMATTERS = (
    repr,
    lambda value: f"{abs(value):.2f}" + "-" * (value < 0),
    lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}",
    "$ {:.2f}".format,
    lambda value: f"{value:,.2f}".replace(",", "\u202f"),
    lambda value: f"{value:,.2f} €".translate(SWAP_SEPARATORS),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e12, 1e12).map(lambda value: round(value, 2)), min_size=1, max_size=8))
def test_numbers_survive_every_notation(values):
    for format_number in FORMATTERS:
        cells = pd.Series([format_number(value) for value in values])
        assert parse_numbers_inferring_separator(cells)[0].tolist() == values


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("0123456789.,+-eE xinfa_", max_size=6), min_size=1), st.sampled_from(".,"))
def test_a_cell_parses_the_same_alone_and_in_a_column(texts, separator):
    alone = [parse_numbers(pd.Series([text]), separator)[0] for text in texts]
    np.testing.assert_array_equal(parse_numbers(pd.Series(texts), separator), alone)


def test_missing_cells_are_nan_and_unparsable_cells_are_infinite():
    cells = pd.Series(["", "N/A", "?", "unknown", "1,2,3", "inf", "85%", "\u22125"])
    expected = [np.nan, np.nan, np.nan, np.nan, np.inf, np.inf, 85, -5]
    np.testing.assert_array_equal(parse_numbers(cells, ".", ["unknown"]), expected)


def test_typed_numbers_bypass_the_separator():
    cells = pd.Series([4.739, "4.739", Decimal("1.500"), None], dtype=object)
    np.testing.assert_array_equal(parse_numbers(cells, ","), [4.739, 4739, 1.5, np.nan])


@pytest.mark.parametrize(
    ("columns", "delimiter", "expected"),
    [
        ({"a": ["4,739", "1,250"]}, ";", ","),
        ({"a": ["4,739", "1,250"]}, ",", "."),
        ({"a": ["4.857", "1.313"]}, ";", "."),
        ({"a": ["4,739", "1,250"], "b": ["0.5", "2.25"]}, ";", "."),
        ({"a": ["1.500", "2.500"], "b": ["0,5", "2,25"]}, "", ","),
        ({"a": ["7.505", "1.313", "2.001"], "b": ["1,2", "2,3", "1"]}, "", "."),
        ({"a": ["7.505", "1.313", "2.001"], "b": ["1,2", "2", "1"]}, ",", "."),
        ({"a": [f"{value},000" for value in range(1, 50)] + ["4,50"]}, "", "."),
    ],
)
def test_the_decimal_separator_follows_the_evidence(columns, delimiter, expected):
    assert infer_decimal_separator(pd.DataFrame(columns), delimiter) == expected
