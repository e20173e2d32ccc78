import pytest

from keras_risan.inputs.table.names import find_column, match_column, match_columns, split_words
from keras_risan.utils.errors import RisanError


def test_names_match_regardless_of_case_and_spacing():
    assert match_column("Case ID", ["age", "case_id"]) == "case_id"
    assert match_column("0", [0, 1]) == 0
    assert match_column("dose", ["age"]) is None


def test_an_exact_match_is_not_reused_for_a_similar_name():
    assert match_columns(["a", "A"], ["a"]) == {"a": "a", "A": None}


def test_two_inexact_matches_are_an_error():
    with pytest.raises(RisanError, match="'AGE', 'Age' all match 'age'"):
        match_column("age", ["AGE", "Age"])


def test_an_absent_column_gets_a_suggestion():
    with pytest.raises(RisanError, match="Did you mean 'outcome'"):
        find_column("outcom", ["age", "outcome"])


def test_names_split_into_words():
    assert split_words("customerID") == split_words("Customer_id") == ["customer", "id"]
    assert split_words("ZIPCode") == ["zip", "code"]
