import numpy as np
from support.reports import fit_table_pipeline, make_report_inputs

from keras_risan.explanation.examples import describe_examples
from keras_risan.runs.examples import Examples
from keras_risan.selection.policy import Policy


def test_abstention_names_the_column_that_the_model_reads():
    cases = make_report_inputs().cases["abstained"]
    assert [[cause["column"] for cause in case["causes"]] for case in cases] == [["signal"]] * 6


def test_errors_are_wrong_answers_in_descending_confidence():
    errors = make_report_inputs().cases["errors"]
    confidences = [case["confidence"] for case in errors]
    assert errors
    assert all(case["truth"] != case["guess"] and not case["reason"] for case in errors)
    assert confidences == sorted(confidences, reverse=True)


def test_guard_rejections_do_not_crowd_out_other_reasons():
    pipeline, data = fit_table_pipeline()
    x = data.x[:12].copy()
    x[:10, 1] = np.inf
    examples = Examples(x, data.y[:12], np.arange(12), data.x[:16])
    cases = describe_examples(pipeline.with_policy(Policy(thresholds=[99])), examples)["abstained"]
    assert [case["reason"] for case in cases[:4]] == ["low_confidence", "invalid_input"] * 2
    assert cases[1]["confidence"] is None
    assert cases[1]["causes"][0]["column"] == "noise"
