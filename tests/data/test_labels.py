import numpy as np
import pytest
from support.data_tables import load_text, make_independent_rows

from keras_risan.data.labels import encode_labels, match_targets, read_targets, to_label_vector
from keras_risan.utils.errors import RisanError


@pytest.mark.parametrize(
    "labels",
    [["NA", "None"], ["01", "1"], ["-1", "+1"], ["a", "A"], ["false", "true"], ["+", "-"]],
    ids=str,
)
def test_labels_keep_their_spelling(labels):
    data = load_text(make_independent_rows(40).assign(y=labels * 20).to_csv(index=False))
    assert sorted(data.classes) == sorted(labels)


def test_continuous_target_is_regression_unless_overruled():
    assert read_targets(np.linspace(0, 1, 50)).classes is None
    assert len(read_targets(np.arange(1000) % 100).classes) == 100
    assert read_targets([1, 2, 3] * 9, "regression").classes is None


def test_regression_rejects_words():
    with pytest.raises(RisanError, match=r"needs a number.*'high'"):
        read_targets(["1", "2", "high"], "regression")


def test_rare_na_labels_are_missing():
    targets = read_targets(["pass"] * 50 + ["fail"] * 40 + ["NA", "N/A", "NULL"] * 3)
    assert (targets.classes, targets.is_labeled.sum()) == (["fail", "pass"], 90)
    assert targets.notes == ["9 rows have no label and are left out."]


def test_common_na_label_needs_the_option():
    labels = ["EU", "APAC", "NA"] * 30
    with pytest.raises(RisanError, match="`na_labels='class'`"):
        read_targets(labels)
    assert read_targets(labels, na_labels="class").classes == ["APAC", "EU", "NA"]
    assert read_targets(labels, na_labels="missing").classes == ["APAC", "EU"]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"AA": 49, "Aa": 42, "aa": 9, "BB": 30}, ["AA", "Aa", "BB", "aa"]),
        ({"Polish": 40, "polish": 30, "other": 30}, ["Polish", "other", "polish"]),
        ({"sick": 50, "Sick": 2, "well": 50}, ["sick", "well"]),
        ({"pass": 30, "PASS": 25, "fail": 30, "FAIL": 25}, ["fail", "pass"]),
        ({"yes": 30, "Yes": 25, "no": 50}, ["no", "yes"]),
        ({"1": 30, "1.0": 25, "0": 50}, ["0", "1"]),
    ],
    ids=str,
)
def test_case_variants_stay_distinct_only_when_all_are_common(counts, expected):
    assert read_targets(np.repeat(list(counts), list(counts.values()))).classes == expected


def test_declared_classes_stay_distinct_however_rare():
    labels = ["AA"] * 20 + ["BB"] * 20 + ["aa"]
    rows = "".join(f"{index % 7}.5,{label}\n" for index, label in enumerate(labels))
    arff = load_text("@attribute x real\n@attribute y {AA,aa,BB}\n@data\n" + rows, "t.arff")
    table = load_text("x,y\n" + rows, columns={"y": "category"})
    assert arff.classes == table.classes == ["AA", "BB", "aa"]


def test_new_labels_match_exactly_before_ignoring_case():
    targets = match_targets(["aa", "AA", " bb", "NA"], ["AA", "aa", "BB"])
    assert (targets.y.tolist(), targets.is_labeled.tolist()) == ([1, 0, 2], [1, 1, 1, 0])
    with pytest.raises(RisanError, match="'Aa' are not among"):
        match_targets(["Aa"], ["AA", "aa", "BB"])


def test_new_rows_need_a_label():
    with pytest.raises(RisanError, match="No row has a label"):
        match_targets(["", "?"], ["a", "b"])


@pytest.mark.parametrize("y", [[1, 0], [[1], [0]], [[0, 1], [1, 0]], [[0.1, 0.9], [0.9, 0.1]]])
def test_columns_and_one_hot_rows_become_a_vector(y):
    assert to_label_vector(y).tolist() == [1, 0]


def test_multi_label_rows_are_rejected():
    with pytest.raises(RisanError, match="multi-label"):
        to_label_vector([[1, 1, 0], [0, 0, 1]])


def test_label_count_must_match_the_rows():
    with pytest.raises(RisanError, match="each of 3 rows"):
        to_label_vector([0, 1], 3)


def test_encode_labels_compares_by_value():
    assert encode_labels(np.array([b"b", b"a"]), ["a", "b"]).tolist() == [1, 0]
    assert encode_labels([7.0, 3.0], [3, 7]).tolist() == [1, 0]
    with pytest.raises(RisanError, match="'5' are not among"):
        encode_labels([5], [3, 7])
    with pytest.raises(RisanError, match="no missing label"):
        encode_labels([3, np.nan], [3, 7])
