from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data_tables import assert_same_rows, load_text
from support.synthetic import make_patient_table

from keras_risan.data.readers import delimited
from keras_risan.data.readers.layout import TableFile
from keras_risan.data.readers.registry import iterate_frames, read_table
from keras_risan.data.sources import load_labeled_data
from keras_risan.utils.batching import prefetch_items
from keras_risan.utils.errors import RisanError

FRAME = make_patient_table(120)
CLEAN = FRAME.to_csv(index=False)
HEADER, _, BODY = CLEAN.partition("\n")


def format_dates(pattern):
    return FRAME.assign(seen=pd.to_datetime(FRAME["seen"]).dt.strftime(pattern)).to_csv(index=False)


VARIANTS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "spaces": FRAME.to_csv(index=False, sep=" ", na_rep="NA"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR line endings": CLEAN.replace("\n", "\r"),
    "title rows": "Clinic export\nDate:,2024-01-01,,,,,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n", 5) + ",,,,,,,\n  \n",
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",North,", ', "North",'),
    "NUL padding": CLEAN.replace("North", "North\0", 2),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in one row": HEADER + "\n" + BODY.replace("\n", ",\n", 1),
    "repeated header": HEADER + "\n" + BODY.replace("\n", f"\n{HEADER}\n", 1),
    "letter case": CLEAN.replace("North", "NORTH", 3).replace("well", "Well", 2),
    "no header": BODY.replace("0000", "c-0000"),
    "R row names": FRAME.to_csv(index_label=False),
    "pandas index": FRAME.to_csv(),
    "day first": format_dates("%d/%m/%Y"),
    "month names": format_dates("%b %d, %Y"),
    "words for missing": FRAME.to_csv(index=False, na_rep="unknown"),
    "units in cells": FRAME.assign(age=FRAME["age"].astype(str) + " years").to_csv(index=False),
    "delimiter declaration": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
}


def test_cells_are_read_as_written():
    data = load_text(CLEAN)
    kinds = [column.kind for column in data.schema.columns[:6]]
    assert kinds == ["id", "number", "number", "category", "category", "date"]
    assert data.ids[:2].tolist() == ["000000", "000001"]
    np.testing.assert_allclose(data.x[:, :2], FRAME[["age", "dose (mg)"]], rtol=1e-6)


@pytest.mark.parametrize("name", VARIANTS)
def test_dialects_give_the_same_rows(name):
    assert_same_rows(load_text(VARIANTS[name]), load_text(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,x\n", "1 rows"),
        ("a,b\n1,x\n2,x\n", "one class"),
        (CLEAN + "1,2,3\n", "row 122: expected 8 fields, received 3"),
        (CLEAN.replace(",well", ',"well', 1), "never closes"),
        (CLEAN + "Total,5000,1200,,,,,\n", "a total"),
        ("k,v,y\n" + "a,1,p\nb,2,q\nc,3,p\n" + "Total,6,\n", "a total"),
        (CLEAN.replace("\n", "\n,years,mg,,,,,\n", 1), "both look like headers"),
        (FRAME.iloc[:, :-1].to_csv(index=False), "cannot be a class"),
        (("1," * 10_001 + "1\n") * 3, "limit of 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_table_raises_with_the_cause(text, message):
    with pytest.raises(RisanError, match=message):
        load_text(text)


def test_last_row_with_the_category_total_is_read():
    rows = [f"{kind},{index},{index % 2}" for index, kind in enumerate(["partial", "none"] * 10)]
    assert len(load_text("\n".join(["loss,age,y", *rows, "total,25,1"]))) == 21


def test_comma_in_a_semicolon_file_is_a_decimal_separator():
    data = load_text("rate;y\n" + "".join(f"4,{739 + i};{i % 2}\n" for i in range(0, 200, 7)))
    assert data.x[0, 0] == pytest.approx(4.739)


def test_file_in_another_decimal_convention_is_read_correctly():
    def make_table(delimiter, decimal, thousands):
        rows = [
            (f"{i}{decimal}5", f"{1 + i % 7}{thousands}500", f"{12 + i}{decimal}345")
            for i in range(30)
        ]
        return "\n".join(map(delimiter.join, [("a", "b", "y"), *rows]))

    english, german = make_table(",", ".", ""), make_table(";", ",", ".")
    for training_text, new_text in ((english, german), (german, english)):
        trained = load_text(training_text)
        Path("new.csv").write_text(new_text)
        for data in (trained, load_labeled_data("new.csv", trained.schema, None)):
            assert [*data.x[1], data.y[1]] == pytest.approx([1.5, 2500, 13.345])


@given(
    st.lists(st.text('ab,;"\n é=', min_size=1).map("x{}x".format), min_size=3, max_size=6),
    st.integers(1, 60),
)
def test_quoted_text_survives_any_block_boundary(texts, block_size):
    texts = ["plain"] * 200 + texts * 3
    pd.DataFrame({"n": range(len(texts)), "text": texts, "m": 1.5}).to_csv("t.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_CHARACTERS", block_size)
        assert read_table(TableFile(Path("t.csv")))["text"].tolist() == texts


def test_long_document_is_one_cell():
    texts = ["short", "long, long " * 30_000, "short"]
    pd.DataFrame({"n": range(3), "text": texts}).to_csv("t.csv", index=False)
    assert read_table(TableFile(Path("t.csv")))["text"].tolist() == texts


def test_stray_quote_does_not_shift_block_boundaries(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 50)
    Path("t.csv").write_text("n,text\n" + '1,5" disk\n2,"two\nlines"\n' * 300)
    assert read_table(TableFile(Path("t.csv")))["text"].tolist() == ['5" disk', "two\nlines"] * 300


def test_error_in_a_later_block_names_its_row(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 100)
    Path("t.csv").write_text("a,b\n" + "1,2\n" * 600 + "3\n")
    with pytest.raises(RisanError, match="row 602"):
        list(prefetch_items(iterate_frames(TableFile(Path("t.csv")))))


def test_inner_empty_rows_are_kept_across_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 20)
    Path("t.csv").write_text("a,b\n" + "1,2\n" * 210 + ",\n" * 40 + "3,4\n" + ",\n" * 40)
    frames = list(iterate_frames(TableFile(Path("t.csv"), keep_empty_rows=True)))
    assert len(frames) > 1
    assert pd.concat(frames)["a"].tolist() == ["1"] * 210 + [""] * 40 + ["3"]
