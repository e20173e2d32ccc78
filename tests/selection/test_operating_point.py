import json

import pytest

from keras_risan.selection.operating_point import OperatingPoint, validate_abstention_cost
from keras_risan.utils.errors import RisanError

COSTS = {"miss": 500, "false_alarm": 20, "review": 5}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"d": 0}, "`d` must be above 0.*Received: 0"),
        ({"d": float("nan")}, "`d` must be above 0"),
        ({"coverage": 80}, "`coverage` must be.*Received: 80"),
        ({"max_error": 5}, "`max_error` must be.*Received: 5"),
        ({"delta": 1}, "`delta` must be"),
        ({"label_noise": -0.1}, "`label_noise` must be"),
        ({"rule": "row"}, "Did you mean 'raw'"),
        ({"d": 0.1, "coverage": 0.5}, "one operating point.*`d=0.1` and `coverage=0.5`"),
        ({"rule": "raw", "max_error": 0.05}, "cannot be combined.*max_error=0.05"),
        ({"max_miss": 0.05}, "`max_miss` requires `positive`"),
        ({"max_miss": 0.05, "positive": 1, "label_noise": 0.1}, "noisy labels"),
        ({"costs": COSTS}, "`costs` requires `positive`"),
        ({"costs": {"miss": 1}}, "`costs` must be given as"),
        ({"costs": COSTS | {"miss": -1}, "positive": 1}, "0 or more"),
        ({"costs": COSTS | {"miss": "high"}, "positive": 1}, "finite numbers"),
        ({"d": 0.1, "per": "class"}, "`per` requires `max_error`"),
    ],
)
def test_invalid_fields_are_rejected_by_name(fields, message):
    with pytest.raises(RisanError, match=message):
        OperatingPoint(**fields)


@pytest.mark.parametrize(
    ("fields", "classes", "message"),
    [
        ({"d": 0.6}, "ab", "at most 0.5 for 2 classes"),
        ({"label_noise": 0.5}, "ab", "below 0.5 for 2 classes"),
        ({"max_miss": 0.1, "positive": "c"}, "ab", "Unknown class 'c'"),
        ({"costs": {"matrix": [[0, 1]], "review": 1}}, "ab", "2 by 2"),
        ({"costs": {"matrix": [], "review": 1}}, "ab", "2 by 2"),
        ({"per": "class"}, "ab", "requires `max_error`"),
        ({"max_error": 0.1}, None, "continuous target.*max_error=0.1"),
    ],
)
def test_resolve_rejects_points_that_do_not_suit_the_classes(fields, classes, message):
    with pytest.raises(RisanError, match=message):
        OperatingPoint(**fields).resolve(classes)


def test_resolve_fills_in_the_default_goal():
    assert OperatingPoint().resolve("ab").d == 0.1
    assert OperatingPoint().resolve(None).coverage == 0.8


def test_cost_limit_grows_with_the_class_count():
    validate_abstention_cost(0.9, 10)
    validate_abstention_cost(25.0)
    with pytest.raises(RisanError, match=r"at most 0\.9 for 10 classes"):
        validate_abstention_cost(0.91, 10)


def test_costs_survive_json_and_form_a_matrix():
    point = OperatingPoint(costs=COSTS, positive=1)
    assert OperatingPoint.from_json(json.loads(json.dumps(point.to_json()))) == point
    assert point.build_cost_matrix([0, 1]) == [[0, 20], [500, 0]]
