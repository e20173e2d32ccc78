from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.cells import to_text
from keras_risan.inputs.table.column import Column
from keras_risan.inputs.table.registry import COLUMN_TYPES
from keras_risan.inputs.table.type_inference import describe_columns, infer_columns
from keras_risan.utils.errors import RisanError

ROW_COUNT = 120
INDEX = np.arange(ROW_COUNT)
SHUFFLED = np.random.default_rng(0).permutation(ROW_COUNT)
AMOUNTS = np.random.default_rng(0).normal(50, 9, ROW_COUNT).round(2)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(SHUFFLED, "D")


def infer_column(name, cells, option=None):
    frame = pd.DataFrame({name: cells, "other": AMOUNTS[::-1]})
    return infer_columns(frame, {name: option} if option else {})[0]


def repeat_cells(*cells):
    return np.resize(np.array(cells, object), ROW_COUNT).tolist()


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("a", AMOUNTS, "number"),
        ("a", [f"${value}" for value in AMOUNTS], "number"),
        ("a", [f"{value} kg" for value in AMOUNTS], "number"),
        ("a", np.where(INDEX % 3, AMOUNTS.astype(str), "unknown"), "number"),
        ("a", repeat_cells("01", "02", "11"), "number"),
        ("paid", repeat_cells(1, 2, 3), "number"),
        ("salary", 40_000 + 37 * SHUFFLED, "number"),
        ("sales_to_date", 40_000 + 37 * SHUFFLED, "number"),
        ("a", repeat_cells("x", "y"), "category"),
        ("a", INDEX % 2 == 0, "category"),
        ("a", pd.Categorical(INDEX % 3), "category"),
        ("a", repeat_cells(*"0123456789", "10+"), "category"),
        ("a", repeat_cells("1,2", "1,3", "2", "2,3"), "category"),
        ("a", repeat_cells("01505", "21792", "32741"), "category"),
        ("a", [f"c{value}" for value in INDEX % 80], "category"),
        ("ZIP Code", repeat_cells(21792, 32741, 63937), "category"),
        ("billing_postcode", 10_000 + 7 * SHUFFLED, "category"),
        ("admission_type_id", INDEX % 8, "category"),
        ("a", DAYS, "date"),
        ("a", DAYS.strftime("%d/%m/%Y"), "date"),
        ("visit date", 45_000 + 3 * SHUFFLED, "date"),
        ("visit date", 45_000 + INDEX, "date"),
        ("created_at", DAYS.strftime("%Y%m%d").astype(int), "date"),
        ("case id", [f"C{value}" for value in INDEX], "id"),
        ("a", [f"{value * 7919:x}z" for value in INDEX], "id"),
        ("a", repeat_cells("x"), "constant"),
        ("a", repeat_cells("", "n/a"), "empty"),
    ],
)
def test_column_kind(name, cells, kind):
    assert infer_column(name, cells).kind == kind


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("column_1", INDEX, "row_index"),
        ("column_1", 3 * SHUFFLED, "row_index"),
        ("Unnamed: 0", INDEX % 70, "row_index"),
        ("index", INDEX % 70, "row_index"),
        ("id", INDEX + 1, "row_index"),
        ("id", INDEX % 30, "entity"),
        ("customerID", 1000 + 3 * SHUFFLED, "key"),
        ("patient_id", INDEX // 2, "entity"),
        ("patient_id", INDEX // 30, "entity"),
        ("patient_id", np.minimum(INDEX, ROW_COUNT - 3), "entity"),
        ("Subject No", INDEX % 12, "entity"),
        ("patient", [f"P{value}" for value in INDEX // 10], "entity"),
        ("machine_id", INDEX // 4, "entity"),
    ],
)
def test_id_role(name, cells, role):
    assert infer_column(name, cells).role == role


@pytest.mark.parametrize("name", ["store_id", "rig"])
def test_a_code_that_the_measurements_identify_is_an_entity(name):
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(30), 20)
    frame = pd.DataFrame(rng.normal(size=(30, 4))[codes] + 0.3 * rng.normal(size=(600, 4)))
    frame[name] = [f"R{code}" for code in codes]
    assert infer_columns(frame)[-1].role == "entity"
    frame[name] = rng.permutation(frame[name])
    assert (
        infer_columns(frame.assign(resource=np.arange(600) % 50).astype({"resource": "category"}))[
            -2
        ].kind
        == "category"
    )


def test_crossed_high_cardinality_codes_keep_every_value():
    rng = np.random.default_rng(0)
    sizes = {"RESOURCE": 900, "APPROVER_ID": 500}
    frame = pd.DataFrame({name: rng.integers(size, size=4000) for name, size in sizes.items()})
    frame = frame.map("c{}".format)
    assert [len(column.categories) for column in infer_columns(frame)] == frame.nunique().tolist()


def test_an_override_wins_over_inference():
    assert infer_column("patient_id", INDEX // 2, "category").kind == "category"
    assert infer_column("zip", INDEX % 7, "number").kind == "number"
    assert infer_column("a", INDEX // 2, "id").role == "entity"
    assert infer_column("a", AMOUNTS, "ignore").kind == "ignore"
    with pytest.raises(RisanError, match="Did you mean 'number'"):
        infer_column("a", AMOUNTS, "numbr")


def test_ambiguous_dates_need_an_order():
    cells = repeat_cells("01/02/2024", "03/02/2024")
    with pytest.raises(RisanError, match=r"day or the month first.*'when': 'date-dmy'"):
        infer_column("when", cells)
    assert infer_column("when", cells, "date-mdy").order == "mdy"


def test_a_semicolon_file_has_decimal_commas():
    frame = pd.DataFrame({"a": ["4,739", "1,250", "2,001"]})
    frame.attrs["delimiter"] = ";"
    assert infer_columns(frame)[0].encode(frame["a"]).tolist() == [4.739, 1.25, 2.001]


def test_the_description_lists_each_kind_and_the_missing_words():
    words = np.where(INDEX % 3, AMOUNTS.astype(str), "unknown")
    frame = pd.DataFrame({"id": INDEX, "dose": words, "site": repeat_cells("x", "y")})
    assert describe_columns(infer_columns(frame)) == [
        "Numbers: dose",
        "Categories: site",
        "Left out, as ids: id",
        "In 'dose', 'unknown' count as missing.",
    ]


def test_a_registered_type_is_inferred_encoded_and_stored():
    @dataclass(frozen=True)
    class ColorColumn(Column):
        kind, title, width = "color", "Colors", 3

        @classmethod
        def infer(cls, profile):
            return cls(profile.name) if profile.sample_texts[0].startswith("#") else None

        def encode(self, cells):
            return np.array([list(bytes.fromhex(text[1:])) for text in to_text(cells)])

    frame = pd.DataFrame({"tint": ["#010203", "#ff0000"], "size": [5, 7]})
    COLUMN_TYPES.insert(0, ColorColumn)
    try:
        schema = InputSchema.from_json(InputSchema("table", columns=infer_columns(frame)).to_json())
    finally:
        COLUMN_TYPES.remove(ColorColumn)
    assert schema.feature_slices == [slice(0, 3), slice(3, 4)]
    assert schema.encode(frame).tolist() == [[1, 2, 3, 5], [255, 0, 0, 7]]


def test_a_numbered_entity_is_not_a_quantity():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(30), 20)
    frame = pd.DataFrame(rng.normal(size=(30, 4))[codes] + 0.3 * rng.normal(size=(600, 4)))
    assert infer_columns(frame.assign(machine_no=codes))[-1].role == "entity"
    assert infer_columns(frame.assign(machine_no=rng.permutation(codes)))[-1].kind == "number"
