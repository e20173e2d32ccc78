import errno
from pathlib import Path

import numpy as np
import pytest
from support.score_tables import create_scores_run, replace_slow_writers
from support.synthetic import make_logistic_data

import keras_risan as kr
from keras_risan.utils.errors import GuaranteeError
from keras_risan.workflows import write_results
from keras_risan.workflows.export import export_in_child_process


@pytest.fixture(autouse=True)
def skip_slow_writers(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)


def fail_with(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


def test_a_trained_model_survives_a_failed_export_and_report(monkeypatch):
    for writer in ("_stage_export", "_render_report", "_describe_examples"):
        monkeypatch.setattr(write_results, writer, fail_with(TypeError(writer)))
    x, y, _ = make_logistic_data(200)
    kr.train((x, y), epochs=2, d=0.3, out="run")
    run = kr.load("run")
    assert np.mean(run.predict(x)["best_guess"] == y) > 0.7
    assert sum("the model is saved, but" in line for line in run.summary()) == 3
    assert not Path("run/serving/1").exists()
    assert kr.calibrate(run, coverage=0.5).version == 2


def test_a_refuted_guarantee_keeps_the_model_without_a_serving_version(run_cli):
    x, y, _ = make_logistic_data(1000, slope=20)
    np.savez("data.npz", x_train=x[:800], y_train=y[:800], x_test=x[800:], y_test=1 - y[800:])
    result = run_cli(
        "train", "--dataset", "data.npz", "--max-error", 0.1, "--epochs", 2, "--out", "run"
    )
    assert result.code == 3
    assert "The model is kept in run" in result.err
    assert not Path("run/serving").exists()
    with pytest.raises(GuaranteeError, match="not exported"):
        kr.load("run").export("base")
    assert kr.calibrate("run", d=0.2).serving_directory == Path("run/serving/2")
    with pytest.raises(GuaranteeError, match="is refuted"):
        kr.rollback("run", 1)


def test_a_failure_leaves_no_half_written_scores_run(monkeypatch):
    monkeypatch.setattr(
        write_results, "write_first_version", fail_with(OSError(errno.ENOSPC, "full"))
    )
    with pytest.raises(OSError, match="full"):
        create_scores_run(200)
    assert not Path("run").exists()


def test_a_failed_child_export_names_its_cause():
    run = create_scores_run(200)
    with pytest.raises(OSError, match=r"The export failed: .*Unknown predictor kind"):
        export_in_child_process(run.directory, {"predictor": {"kind": "absent"}}, Path("base"))


def test_export_writes_the_next_version_of_any_base(run_cli):
    create_scores_run(200)
    Path("base/7").mkdir(parents=True)
    assert run_cli("export", "run", "base").out.strip() == "base/8"
    assert Path("base/8/saved_model.pb").exists()


def test_export_into_the_run_completes_its_current_version():
    run = kr.calibrate(create_scores_run(200), coverage=0.5, export=False)
    assert run.export("run/serving") == run.export("run/serving") == run.serving_directory
    assert run.serving_directory == Path("run/serving/2")
    assert not any("not exported" in line for line in run.summary())
    with pytest.raises(kr.RisanError, match="`dry_run` cannot be exported"):
        kr.calibrate(run, coverage=0.6, dry_run=True).export("run/serving")


def test_a_failed_export_leaves_no_version(monkeypatch):
    monkeypatch.setattr("tensorflow.saved_model.save", fail_with(OSError(errno.ENOSPC, "full")))
    with pytest.raises(OSError, match="full"):
        create_scores_run(200).export("base")
    assert not list(Path("base").iterdir())


def test_where_abstaining_is_cheapest_the_summary_gives_the_break_even_cost():
    _, y, posterior = make_logistic_data(1000, slope=0.3)
    posterior[:100] = np.nan
    run = kr.calibrate(posterior, y, d=0.05)
    assert run.metrics["test"]["selective_risk"] is None
    assert 0.25 < run.metrics["break_even_cost"] < 0.5


def test_leakage_warnings_stay_in_the_summary():
    run = create_scores_run(200)
    run.config["warnings"].append("The column 'site' predicts the label.")
    assert any("'site' predicts the label" in line for line in run.summary())
