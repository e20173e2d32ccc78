import json
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.messages import UNICODE_TEXTS, encode_texts, make_chinese_messages, make_messages

from keras_risan.inputs.table.registry import load_column
from keras_risan.inputs.table.text import MAX_TEXT_LENGTH, TextColumn, decode_text
from keras_risan.inputs.table.type_inference import infer_columns

MESSAGES = make_messages(200)["message"].tolist()


def infer_column(values, **overrides):
    return infer_columns(pd.DataFrame({"value": values}), overrides)[0]


@pytest.mark.parametrize(
    "values",
    [
        MESSAGES,
        MESSAGES[:15],
        make_chinese_messages(200)["message"],
        [*MESSAGES[:30], *[MESSAGES[0]] * 500],
        [*MESSAGES[:40], *[None] * 500],
    ],
    ids=["spaced", "few_rows", "unspaced", "mostly_one_message", "mostly_missing"],
)
def test_messages_are_inferred_as_text(values):
    assert isinstance(infer_column(values), TextColumn)


@pytest.mark.parametrize(
    ("values", "expected_kind"),
    [
        (MESSAGES[:40] * 10, "category"),
        ([str(uuid.uuid5(uuid.NAMESPACE_OID, text)) for text in MESSAGES], "id"),
        ([f"{day} March {year}" for day in range(1, 29) for year in (2020, 2021)], "date"),
        ([f"PC {7 * index}A{index}" for index in range(200)], "text"),
    ],
    ids=["closed_set_of_sentences", "uuid", "written_date", "serial_number"],
)
def test_other_strings_are_not_inferred_as_text(values, expected_kind):
    assert infer_column(values).kind == expected_kind


def test_columns_option_selects_text():
    assert isinstance(infer_column(["red", "green"] * 20, value="text"), TextColumn)


def test_format_1_text_column_is_not_a_feature():
    assert not load_column({"kind": "text", "name": "notes"}).is_feature


def test_column_survives_json():
    column = TextColumn("message", 256)
    assert load_column(json.loads(json.dumps(column.to_json()))) == column


def test_encoding_keeps_case_and_collapses_whitespace():
    slots = encode_texts(["\ufeff Où est\t\r\nma\u00a0CARTE 😀 "])
    assert TextColumn("message").format_value(slots[0]) == "Où est ma CARTE 😀"


@pytest.mark.parametrize("value", [None, "", " \n", "N/A", "null"])
def test_missing_cell_is_nan(value):
    assert np.isnan(encode_texts([value])).all()


def test_long_cell_is_truncated_to_max_length():
    assert decode_text(encode_texts(["中" * 10_000])[0]) == "中" * 128


def test_max_length_ignores_one_outlier():
    assert infer_column([*MESSAGES * 3, "word " * 100_000], value="text").width == 128


def test_max_length_follows_the_refitted_rows_up_to_the_limit():
    column = TextColumn("message")
    assert column.refit(pd.Series(["x" * 640])).width == 960
    assert column.refit(pd.Series(["x" * 100_000])).width == MAX_TEXT_LENGTH


def test_max_length_shrinks_with_the_row_count():
    assert TextColumn("message").refit(pd.Series(["x" * 400] * 2**18)).width == 256


@given(st.lists(UNICODE_TEXTS, min_size=1, max_size=5))
def test_encoding_is_independent_of_other_rows(texts):
    np.testing.assert_array_equal(encode_texts(texts)[-1:], encode_texts(texts[-1:]))
