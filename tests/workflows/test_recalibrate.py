import errno
from pathlib import Path

import numpy as np
import pytest
from support.score_tables import (
    create_scores_run,
    hide_unreviewed_labels,
    make_score_table,
    read_directory,
    replace_slow_writers,
)
from support.synthetic import make_patient_table

import keras_risan as kr
from keras_risan.utils.errors import GuaranteeError
from keras_risan.workflows import write_results


@pytest.fixture(autouse=True)
def skip_slow_writers(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)


@pytest.fixture
def run():
    return create_scores_run()


def test_a_new_point_becomes_the_next_version(run):
    assert kr.calibrate(run, coverage=0.5) is run
    assert run.metrics["test"]["coverage"] == pytest.approx(0.5, abs=0.06)
    assert run.metrics["test"]["cost_risk"] is None
    assert run.serving_directory == Path("run/serving/2")
    assert Path("run/serving/1").exists()
    assert kr.load("run").metrics == run.metrics


def test_without_a_goal_only_the_named_options_change(run):
    kr.calibrate(run, max_error=0.1, delta=0.01)
    point = kr.calibrate(run, per="class").policy.point
    assert (point.max_error, point.delta, point.per) == (0.1, 0.01, "class")


def test_declared_noise_stays_with_the_stored_labels(run):
    kr.calibrate(run, label_noise=0.05)
    assert kr.calibrate(run, d=0.2).policy.point.label_noise == 0.05
    assert kr.calibrate(run, make_score_table(300, 1), d=0.2).policy.point.label_noise == 0


def test_a_dry_run_shows_the_effect_and_writes_nothing(run):
    before, messages = read_directory("run"), []
    preview = kr.calibrate(run, max_error=0.1, dry_run=True, say=messages.append)
    assert read_directory("run") == before
    assert (run.version, run.policy.point.d, preview.serving_directory) == (1, 0.1, None)
    assert [message.split()[0] for message in messages] == ["Before", "After"]
    assert any("dry run is not recorded" in line for line in preview.summary())
    assert kr.calibrate(run, max_error=0.1).metrics["test"] == preview.metrics["test"]


def test_repeated_guarantees_on_the_same_rows_lower_the_stated_confidence(run):
    for rate in (0.1, 0.1, 0.08):
        kr.calibrate(run, max_error=rate)
    kr.rollback(run, 1)
    certificate = kr.calibrate(run, max_error=0.06).policy.certificate
    assert (certificate["attempt_count"], certificate["joint_delta"]) == (3, pytest.approx(0.15))
    assert "0.85" in " ".join(run.summary())
    fresh = kr.calibrate(run, make_score_table(1000, 1), max_error=0.06).policy.certificate
    assert fresh["attempt_count"] == 1


@pytest.mark.parametrize("keeps_unlabeled_rows", [True, False])
@pytest.mark.parametrize("spot_check", [None, 0.1])
def test_rows_selected_by_the_decisions_are_refused(run, spot_check, keeps_unlabeled_rows):
    table, before = make_score_table(5000, 1), read_directory("run")
    table = hide_unreviewed_labels(table, run.predict(table, spot_check=spot_check))
    table = table if keeps_unlabeled_rows else table[table["label"] != ""]
    with pytest.raises(GuaranteeError, match="selected by the model's own decisions"):
        kr.calibrate(run, table, max_miss=0.05, positive="fraud")
    assert read_directory("run") == before


def test_rows_selected_by_an_earlier_version_are_refused(run):
    table = make_score_table(5000, 1)
    selected = table[run.predict(table)["abstain"]]
    kr.calibrate(run, coverage=1.0)
    with pytest.raises(GuaranteeError, match="own decisions"):
        kr.calibrate(run, selected, d=0.1)


def test_mildly_dependent_labeling_is_found_from_the_unlabeled_rows(run):
    table = make_score_table(5000, 1)
    table = hide_unreviewed_labels(table, run.predict(table, spot_check=0.7))
    with pytest.raises(GuaranteeError, match="100% of the abstained rows have a label"):
        kr.calibrate(run, table, max_error=0.05)


def test_labels_missing_at_random_are_accepted(run):
    table = make_score_table(4000, 1)
    table.loc[::2, "label"] = ""
    assert kr.calibrate(run, table, max_error=0.05).metrics["roles"]["certify"] == 2000


def test_a_guarantee_that_the_test_rows_refute_is_not_published(run):
    table, before = make_score_table(3000, 1), read_directory("run")
    table["label"] = np.where(table["p_fraud"] > 0.5, "fraud", "ok")
    with pytest.raises(GuaranteeError, match="is refuted"):
        kr.calibrate(run, table, max_error=0.02)
    assert read_directory("run") == before


@pytest.mark.parametrize("writer", ["_stage_export", "_render_report"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), TypeError("unsupported")])
def test_a_failed_writer_leaves_an_existing_run_unchanged(run, monkeypatch, writer, error):
    def fail(*arguments):
        raise error

    before = read_directory("run")
    monkeypatch.setattr(write_results, writer, fail)
    with pytest.raises(type(error)):
        kr.calibrate(run, coverage=0.5)
    assert read_directory("run") == before


def test_a_version_without_an_export_says_that_serving_is_outdated(run):
    kr.calibrate(run, coverage=0.5, export=False)
    assert run.serving_directory is None
    assert any("serving/1 still has an earlier one" in line for line in run.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "other"}, "in place"),
        ({"classes": ["ok", "fraud"]}, "`classes` does not apply"),
        ({"group": "site"}, "give new data too"),
        ({"decisions": "d.csv"}, "requires the labeled rows"),
        ({"d": [0.1, 0.2]}, "`d` must be one cost"),
        ({"seed": -1}, "`seed` must be"),
    ],
)
def test_options_that_do_not_apply_are_refused(run, options, message):
    with pytest.raises(kr.RisanError, match=message):
        kr.calibrate(run, **options)


@pytest.mark.parametrize("name", ["epochs", "method", "backbone"])
def test_training_options_are_not_accepted(name):
    with pytest.raises(TypeError, match=name):
        kr.calibrate("run", **{name: 1})


def test_rollback_publishes_an_earlier_point_as_the_next_version(run, run_cli):
    table = make_score_table(200, 1)
    expected = run.predict(table)
    kr.calibrate(run, make_score_table(500, 2), coverage=0.3)
    assert run_cli("rollback", "run", 1).code == 0
    run = kr.load("run")
    assert run.predict(table).equals(expected)
    assert (run.version, run.metrics["versions"][-1]["restores"]) == (3, 1)
    files = read_directory("run/serving")
    assert files["3/saved_model.pb"] == files["1/saved_model.pb"] != files["2/saved_model.pb"]


def test_rollback_lists_the_versions(run):
    with pytest.raises(kr.RisanError, match=r"recorded versions \(1\). Received: 5"):
        kr.rollback(run, 5)


def test_a_trained_model_is_certified_only_on_rows_with_no_other_role(table_run, table_run_copy):
    roles = kr.calibrate(table_run_copy, max_error=0.1).metrics["roles"]
    assert roles["certify"] + roles["test"] == table_run.metrics["test"]["n"]


def test_the_raw_rule_on_new_rows_keeps_the_weights(table_run, table_run_copy):
    make_patient_table(600, 2).to_csv("new.csv", index=False)
    kr.calibrate(table_run_copy, "new.csv", d=0.05, rule="raw")
    run = kr.load(table_run_copy)
    outputs = run.model.predict(make_patient_table(200, 3))
    passed = np.isin(outputs["reason"], ["", "low_confidence"])
    assert (outputs["abstain"] == (np.abs(outputs["f"]) <= outputs["rho"]))[passed].all()
    assert (run.policy.band, run.metrics["roles"]["recalibrate"]) == (1, 600)
    for actual, expected in zip(
        run.model.get_weights(), table_run.model.get_weights(), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
    with pytest.raises(kr.RisanError, match="already used"):
        run.evaluate("new.csv")
