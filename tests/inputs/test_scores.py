import numpy as np
import pandas as pd
import pytest

from keras_risan.inputs.schema import InputSchema
from keras_risan.utils.errors import RisanError

CLASSES = ["fraud", "ok"]
FRAUD = np.array([0.9, 0.2, 0.6, 1e-9])


def compute_probabilities(schema, data):
    schema = InputSchema.from_json(schema.to_json())
    odds = np.exp(schema.get_logits(schema.encode(data), np).astype(float))
    return odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"ok": 1 - FRAUD, "fraud": FRAUD}, {}),
        ({"amount": FRAUD * 9, "p_ok": 1 - FRAUD, "P Fraud": FRAUD}, {}),
        ({"ok_prob": 1 - FRAUD, "fraud_prob": FRAUD}, {}),
        ({"P(ok)": 1 - FRAUD, "P(fraud)": FRAUD}, {}),
        ({"logit_ok": np.log(1 - FRAUD) + 3, "logit_fraud": np.log(FRAUD) + 3}, {}),
        ({"b": 1 - FRAUD, "a": FRAUD, "c": FRAUD}, {"score_columns": ["a", "b"]}),
        ({"p_ok": 1 - FRAUD, "p_fraud": FRAUD}, {"score_columns": ["p_ok", "p_fraud"]}),
        ({"score": FRAUD, "amount": FRAUD * 9}, {"positive": "fraud"}),
        ({"output": np.log(1 / FRAUD - 1), "note": ["x"] * 4}, {"positive": "ok"}),
        ({"p_ok": 1 - FRAUD}, {"positive": "fraud"}),
        ({"p": [str(value).replace(".", ",") for value in FRAUD]}, {"positive": "fraud"}),
        ({"p": [f"{100 * value:.9f}%" for value in FRAUD]}, {"positive": "fraud"}),
    ],
)
def test_score_columns_are_matched_to_their_classes(columns, options):
    frame = pd.DataFrame(columns)
    schema = InputSchema.from_score_columns(frame, CLASSES, **options)
    np.testing.assert_allclose(compute_probabilities(schema, frame)[:, 0], FRAUD, rtol=1e-4)


def test_a_file_on_another_scale_than_probabilities_is_refused():
    schema = InputSchema.from_score_columns(pd.DataFrame({"p": FRAUD}), CLASSES, positive="fraud")
    with pytest.raises(RisanError, match="'p' was trained with probabilities from 0 to 1"):
        schema.encode(pd.DataFrame({"p": [90, 20, 60, 0.9]}))
    one_typo = schema.encode(pd.DataFrame({"p": [90, 0.2, 0.6, 0.9]}))
    assert np.isfinite(one_typo[:, 0]).tolist() == [False, True, True, True]


def test_labels_that_contain_one_another_are_matched():
    frame = pd.DataFrame({f"p{label}": [0.1] for label in (11, 1, 10, 0)})
    schema = InputSchema.from_score_columns(frame, [0, 1, 10, 11])
    assert [column.name for column in schema.columns] == ["p0", "p1", "p10", "p11"]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["a", "b"], {}, r"Cannot match the numeric columns \('a', 'b'\).*`score_columns`"),
        (["score"], {}, "`positive`"),
        (["score"], {"positive": "frad"}, "Did you mean 'fraud'"),
        (["a", "b"], {"positive": "ok"}, "Expected one column"),
        (["p_ok", "p_fraud", "logit_ok", "logit_fraud"], {}, "Several sets"),
    ],
)
def test_unmatched_columns_name_the_remedy(names, options, message):
    with pytest.raises(RisanError, match=message):
        InputSchema.from_score_columns(
            pd.DataFrame(dict.fromkeys(names, FRAUD)), CLASSES, **options
        )


def test_the_score_format_is_decided_once():
    logits = InputSchema.from_score_columns(
        pd.DataFrame({"z": [-3.0, 2.0]}), CLASSES, positive="ok"
    )
    assert logits.encode([0.5, 0.25]).tolist() == [[0.5], [0.25]]
    probabilities = InputSchema.from_score_columns(
        pd.DataFrame({"p": FRAUD}), CLASSES, positive="ok"
    )
    assert probabilities.encode([0.5, 2.0, -3.0]).tolist() == [[0], [np.inf], [np.inf]]


def test_probabilities_near_one_stay_ordered():
    schema = InputSchema.from_score_columns(pd.DataFrame({"p": FRAUD}), CLASSES, positive="ok")
    assert (np.diff(schema.encode([1 - 1e-9, 1 - 1e-10, 1.0])[:, 0]) > 0).all()


def test_subgroup_columns_follow_the_scores():
    frame = pd.DataFrame({"site": list("baaa"), "p": FRAUD, "y": [0, 1, 0, 1]})
    schema = InputSchema.from_score_columns(frame, [0, 1], None, 1, ["site"], "y")
    assert schema.encode(frame)[:, 1].tolist() == [1, 0, 0, 0]


def test_an_array_of_another_width_is_refused():
    schema = InputSchema.from_score_columns(
        pd.DataFrame({"fraud": FRAUD, "ok": 1 - FRAUD}), CLASSES
    )
    with pytest.raises(RisanError, match=r"shape \(rows, 2\)"):
        schema.encode(np.zeros((4, 3)))


def test_a_log_probability_of_minus_infinity_is_a_probability_of_zero():
    frame = pd.DataFrame({"fraud": ["-inf", "-0.7"], "ok": ["0", "-0.7"]})
    schema = InputSchema.from_score_columns(frame, CLASSES)
    assert compute_probabilities(schema, frame).tolist() == [[0, 1], [0.5, 0.5]]
