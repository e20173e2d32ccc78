import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.data_tables import assert_same_rows, make_independent_rows, make_visits
from support.synthetic import make_patient_table

from keras_risan.data import sources
from keras_risan.data.options import ReadOptions
from keras_risan.data.splits import split_dataset
from keras_risan.utils.errors import RisanError

FRAME = make_patient_table(60)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent.csv", {}, "no file or directory"),
        ("cifar_10", {}, "Did you mean 'cifar10'"),
        (FRAME, {"target": "outcom"}, "Did you mean 'outcome'"),
        (FRAME, {"columns": {"outcome": "ignore"}}, "sets the label column"),
        (FRAME[["case id", "outcome"]], {}, "No column is left"),
        (FRAME[["age", "age", "outcome"]], {}, "'age' occurs twice"),
        (FRAME, {"test": FRAME.drop(columns="age")}, "lacks the columns 'age'"),
        (FRAME, {"test": "sine"}, "`test` must have the same form"),
        ("sine", {"group": "a"}, "name a table's columns"),
        ((1, 2, 3), {}, "must be `.x, y.`"),
        (FRAME, {"task": "ranking"}, "Unknown task"),
        (FRAME, {"na_labels": "drop"}, "`na_labels` must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_request_raises_with_the_cause(source, options, message):
    with pytest.raises(RisanError, match=message):
        sources.load_dataset(source, ReadOptions(**options))


def test_frame_and_labels_are_read_as_a_table():
    pair = (FRAME.drop(columns="outcome"), FRAME["outcome"])
    assert_same_rows(sources.load_dataset(pair), sources.load_dataset(FRAME))


def test_stored_schema_reproduces_the_training_rows():
    frame = make_visits(30, 4)
    frame.loc[:3, "y"] = "NA"
    data, _ = split_dataset(sources.load_dataset(frame), 0)
    reloaded = sources.load_dataset(frame, None, data.schema, data.classes)
    assert reloaded.compute_fingerprint() == data.compute_fingerprint()
    changed = sources.load_dataset(frame.assign(a=frame["a"] + 1), None, data.schema, data.classes)
    assert changed.compute_fingerprint() != data.compute_fingerprint()


def test_labeled_rows_are_numbered_as_predicted_rows():
    data = sources.load_dataset(make_independent_rows())
    Path("new.csv").write_text("a,b,c,y\n1,2,3,yes\n,,,\n4,5,6,\n7,8,9,no\n")
    new = sources.load_labeled_data("new.csv", data.schema, data.classes)
    (batch,) = sources.iterate_input_batches("new.csv", data.schema)
    assert (new.row_names.tolist(), new.unlabeled_count) == (["1", "4"], 2)
    np.testing.assert_array_equal(batch.x[[0, 3]], new.x)


def test_batches_carry_ids_and_raw_rows():
    data = sources.load_dataset(FRAME)
    (batch,) = sources.iterate_input_batches(FRAME.iloc[:, ::-1], data.schema)
    np.testing.assert_array_equal(batch.x, data.x)
    assert (batch.ids, len(batch.frame)) == (FRAME["case id"].tolist(), 60)


def test_take_selects_every_per_row_field():
    data = sources.load_dataset(make_visits(10, 3))
    subset = data.take(np.array([5, 2]))
    assert subset.row_hashes.tolist() == data.row_hashes[[5, 2]].tolist()
    assert subset.group_hashes.tolist() == data.group_hashes[[5, 2]].tolist()
    assert subset.frame["patient_id"].tolist() == subset.row_names.tolist()


def test_read_frame_returns_only_tables():
    pd.testing.assert_frame_equal(sources.read_frame(FRAME), FRAME)
    assert sources.read_frame("sine") is None


def test_describe_source_records_what_can_be_read_again():
    described = [sources.describe_source(source) for source in ("sine", "t.csv", FRAME)]
    assert [record["dataset"] for record in described] == [
        "sine",
        str(Path("t.csv").resolve()),
        None,
    ]


def test_reading_a_table_imports_no_heavy_library():
    FRAME.to_csv("t.csv", index=False)
    program = (
        "import sys; from keras_risan.data.sources import load_dataset; load_dataset('t.csv'); "
        "print({'keras', 'tensorflow', 'sklearn', 'scipy', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
