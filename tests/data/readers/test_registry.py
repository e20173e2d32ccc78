from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support.data_tables import assert_same_rows, load_text
from support.synthetic import make_patient_table

from keras_risan.data.options import ReadOptions
from keras_risan.data.readers.layout import TableFile
from keras_risan.data.readers.registry import read_table
from keras_risan.data.sources import load_dataset
from keras_risan.utils.errors import RisanError

FRAME = make_patient_table(120)
TYPED = FRAME.assign(seen=pd.to_datetime(FRAME["seen"]))


def write_arff(path):
    header = "".join(f"@ATTRIBUTE '{name}' string\n" for name in FRAME)
    rows = FRAME.to_csv(index=False, header=False, na_rep="?", quotechar="'")
    Path(path).write_text(f"% comment\n@relation t\n{header}@data\n{rows}", encoding="utf-8")


WRITERS = {
    "t.xlsx": lambda path: TYPED.to_excel(path, index=False, startrow=2),
    "t.parquet": TYPED.to_parquet,
    "t.arff": write_arff,
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "lines.txt": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(name):
    WRITERS[name](name)
    assert_same_rows(load_dataset(name), load_text(FRAME.to_csv(index=False)))


def test_typed_frame_with_any_index_gives_the_same_rows():
    frame = TYPED.astype({"site": "category"}).set_axis(np.random.default_rng(0).permutation(120))
    assert_same_rows(load_dataset(frame), load_text(FRAME.to_csv(index=False)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", "a,b", "cannot be read as a table"),
        ("t.parquet", "a,b", "cannot be read as a table"),
        ("t.arff", "a,b", "no @attribute"),
        ("t.arff", "@attribute a real\n@data\n{3 1}", "row 3: attribute index 3"),
        ("t.jsonl", '{"a": 1}\n{"a": }', "row 2: Expecting value"),
        ("t.jsonl", '{"a": 1}\n7', "row 2: expected an object"),
        ("t.json", '[\n{"a": 1},\n{"a": }]', "row 3"),
        ("t.jsonl", "", "is empty"),
    ],
)
def test_invalid_file_raises_with_the_cause(name, content, message):
    with pytest.raises(RisanError, match=message):
        load_text(content, name)


def test_sparse_arff_fills_in_zeros_and_first_values():
    header = "@attribute a numeric\n@attribute b {low,'very, high'}\n@attribute y {no,yes}\n@data\n"
    Path("t.arff").write_text(header + "{0 1.5, 2 yes}\n{}\n{1 'very, high'}\n")
    assert read_table(TableFile(Path("t.arff"))).to_numpy().tolist() == [
        ["1.5", "low", "yes"],
        ["0", "low", "no"],
        ["0", "very, high", "no"],
    ]


def test_json_keys_may_be_nested_or_absent():
    Path("t.jsonl").write_text('{"a": {"b": 1.10}, "y": true}\n\n{"y": null, "late": "x"}\n')
    assert read_table(TableFile(Path("t.jsonl"))).to_dict("list") == {
        "a.b": ["1.10", ""],
        "y": ["true", ""],
        "late": ["", "x"],
    }


def test_excel_cells_are_read_as_displayed():
    book = openpyxl.Workbook()
    for column, name in enumerate(["share", "literal", "rate", "y"], 2):
        book.active.cell(3, column, name)
    for row in range(4, 24):
        book.active.cell(row, 2, 0.81 + row / 100).number_format = "0%"
        book.active.cell(row, 3, row).number_format = '0"%"'
        book.active.cell(row, 4, round(0.739 + row, 3))
        book.active.cell(row, 5, row % 2)
    book.save("t.xlsx")
    assert load_dataset("t.xlsx").x[0].tolist() == pytest.approx([85, 4, 4.739])


@pytest.mark.parametrize(
    ("name", "target", "row_count", "number_count", "category_count"),
    [
        ("tables/ionosphere.data", None, 351, 33, 0),
        ("tables/Indian Liver Patient Dataset (ILPD).csv", None, 583, 9, 1),
        ("tables/Training Dataset.arff", None, 11_055, 0, 30),
        ("tables/Concrete_Data.xls", None, 1_030, 8, 0),
        ("tables/titanic.csv", "Survived", 891, 5, 2),
        ("tables/Telco-Customer-Churn.csv", None, 7_043, 4, 15),
        ("tables/bank-additional.csv", None, 4_119, 10, 10),
        ("tables/german.data", None, 1_000, 7, 13),
        ("tables/diabetes.csv", None, 768, 8, 0),
        ("tables/spambase.data", None, 4_601, 57, 0),
        ("tables/magic04.data", None, 19_020, 10, 0),
        ("tables/sick.arff", None, 3_772, 6, 21),
        ("tables/Raisin_Dataset.xlsx", None, 900, 7, 0),
        ("tables/wbc.csv", "diagnosis", 569, 30, 0),
        ("tables/winequality-white.csv", None, 4_898, 11, 0),
        ("large_tables/amazon_employee_access.csv.gz", None, 32_769, 0, 9),
    ],
)
def test_real_tables(real_data, name, target, row_count, number_count, category_count):
    data = load_dataset(real_data / name, ReadOptions(target))
    kinds = [column.kind for column in data.schema.features]
    counts = (len(data), kinds.count("number"), kinds.count("category"))
    assert counts == (row_count, number_count, category_count)
    assert not np.isinf(data.x).any()
    assert (data.groups, data.times) == (None, None)
