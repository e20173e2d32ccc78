import numpy as np
import pytest

from keras_risan.selection.guards.base import ValueLayout
from keras_risan.selection.subgroups import Subgrouping


def assign_labels(kind, training_values, values):
    subgrouping = Subgrouping.fit("x", 0, kind == "category", training_values, "{:g}".format)
    inputs = ValueLayout([kind], [0], [0]).extract_inputs(np.array(values)[:, None])
    return [subgrouping.labels[code] for code in subgrouping.compute_codes(inputs)]


@pytest.mark.parametrize(
    ("kind", "training_values", "values", "expected"),
    [
        ("number", [0, 1], [0, 1, np.nan], ["0", "1", "(missing)"]),
        ("number", [3], [3, 4], ["3", "3"]),
        (
            "number",
            range(101),
            [24, 25, 74, 900],
            ["under 25", "25 to under 50", "50 to under 75", "75 or more"],
        ),
        ("number", [0] * 900 + [*range(1, 50)], [0, 7], ["under 1", "1 or more"]),
        (
            "category",
            range(300),
            [0, 99, 100, -1, np.nan],
            ["0", "99", "(other)", "(other)", "(missing)"],
        ),
    ],
)
def test_values_get_the_expected_subgroup(kind, training_values, values, expected):
    assert assign_labels(kind, np.array(training_values, "float32"), values) == expected


def test_empty_column_has_no_subgrouping():
    assert Subgrouping.fit("x", 0, False, np.full(5, np.nan), str) is None
