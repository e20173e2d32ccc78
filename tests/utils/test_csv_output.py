import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_risan.utils.csv_output import write_csv
from keras_risan.utils.escaping import escape_control_characters, escape_formula


def write_and_read(*frames):
    write_csv(frames, Path("out.csv"))
    with open("out.csv", encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", " @SUM(A1)", "+cmd|x", "-2+3", "\t=A1"])
def test_formula_gets_an_apostrophe(text):
    assert escape_formula(text) == "'" + text


@pytest.mark.parametrize("text", ["-1", "+1.5e3", "-", "007", "a=b"])
def test_other_text_is_unchanged(text):
    assert escape_formula(text) == text


def test_control_characters_are_spelled_out():
    assert escape_control_characters("a\x1b[31m\u202e") == r"a\x1b[31m\u202e"


@given(
    st.lists(st.text(st.characters(codec="utf-8")), min_size=1), st.sampled_from(["str", object])
)
def test_any_text_round_trips(cells, dtype):
    rows = write_and_read(pd.DataFrame({"=id": pd.Series(cells, dtype=dtype), "n": 1}))
    assert rows == [["'=id", "n"], *([escape_formula(cell), "1"] for cell in cells)]


def test_chunks_share_one_header_and_missing_values_are_empty():
    frame = pd.DataFrame({"a": [True, False], "b": np.float32([0.1, np.nan]), "c": [None, 7]})
    rows = [["true", "0.1", ""], ["false", "", "7"]]
    assert write_and_read(frame, frame) == [["a", "b", "c"], *rows, *rows]
