import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support.score_tables import replace_slow_writers

import keras_risan as kr
from keras_risan.runs.format import FORMAT_VERSION, read_pipeline_record

STORED = Path(__file__).parents[1] / "stored_runs"
KINDS = ["table", "gated-table", "guarantee", "regression", "svm", "wrapped", "images"]


def copy_stored_run(kind):
    return Path(shutil.copytree(STORED / f"v1-{kind}", kind))


@pytest.mark.parametrize("kind", KINDS)
def test_migrated_metadata_equals_that_of_the_loaded_model(kind):
    run = kr.load(copy_stored_run(kind))
    assert run.pipeline_record["metadata"].items() <= run.model.score_metadata.to_json().items()


def test_calibrating_upgrades_a_format_1_run_and_keeps_its_first_version(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)
    directory = copy_stored_run("gated-table")
    kr.calibrate(directory, coverage=1.0)
    assert json.loads((directory / "config.json").read_text())["format_version"] == FORMAT_VERSION
    assert read_pipeline_record(directory)["policy"]["point"]["coverage"] == 1
    decisions = kr.rollback(directory, 1).predict(directory / "inputs.csv")
    expected = pd.read_csv(directory / "expected.csv")
    assert decisions["abstain"].tolist() == expected["abstain"].tolist()
    assert decisions["confidence"].tolist() == pytest.approx(expected["confidence"], abs=1e-4)


def test_the_rewritten_model_file_decides_by_the_new_policy(monkeypatch):
    import keras

    replace_slow_writers(monkeypatch.setattr)
    directory = copy_stored_run("gated-table")
    inputs = pd.read_csv(directory / "inputs.csv")
    before = kr.load(directory).predict(inputs)["abstain"].tolist()
    after = kr.calibrate(directory, coverage=0.2).predict(inputs)["abstain"].tolist()
    model = keras.saving.load_model(directory / "model.keras")
    assert model.predict(inputs)["abstain"].tolist() == after != before


def test_calibrate_ignores_changes_to_the_model_in_memory(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)
    run = kr.load(copy_stored_run("wrapped"))
    expected = run.predict("wrapped/inputs.npz")["best_guess"].tolist()
    run.model.set_weights([-weights for weights in run.model.get_weights()])
    assert kr.calibrate(run, d=0.2).predict("wrapped/inputs.npz")["best_guess"].tolist() == expected


def test_loading_summarizing_and_fitting_a_policy_import_no_framework():
    script = (
        "import sys, keras_risan as kr\n"
        "for name in sys.argv[1:]:\n"
        "    assert kr.load(name).summary()\n"
        "    assert kr.calibrate(name, coverage=0.5, dry_run=True).version == 2\n"
        "assert not {'keras', 'tensorflow', 'jax'} & set(sys.modules)\n"
        "sys.modules['keras'] = None\n"
        "assert kr.calibrate('table', coverage=0.5, export=False).version == 2"
    )
    subprocess.run([sys.executable, "-c", script, *map(copy_stored_run, KINDS)], check=True)


def test_a_newer_format_is_refused_by_number(scores_run):
    Path("run/config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(kr.RisanError, match="format version 99"):
        kr.load("run")


@pytest.mark.parametrize("content", [None, '{"architectures": []}'])
def test_another_directory_is_not_a_run(content):
    Path("other").mkdir()
    if content:
        Path("other/config.json").write_text(content)
    with pytest.raises(kr.RisanError, match="not a run directory"):
        kr.load("other")


@pytest.mark.parametrize("length", [0, 200])
@pytest.mark.parametrize(
    "name", ["config.json", "metrics.json", "scores.npz", "examples.npz", "model.keras"]
)
def test_a_truncated_file_is_named(name, length):
    path = copy_stored_run("table") / name
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(kr.RisanError, match=f"{name} is damaged"):
        kr.calibrate(path.parent, coverage=0.5)


@pytest.mark.parametrize("name", ["scores.npz", "examples.npz", "model.keras"])
def test_a_missing_file_is_named(name):
    (path := copy_stored_run("table") / name).unlink()
    with pytest.raises(kr.RisanError, match=f"{name} is missing"):
        kr.calibrate(path.parent, coverage=0.5)


def test_a_stored_predictor_kind_is_never_imported(scores_run, monkeypatch):
    Path("payload.py").write_text("open('sentinel', 'w').close()\ndef load(*arguments): pass")
    monkeypatch.syspath_prepend(".")
    record = json.loads(Path("run/pipeline.json").read_text())
    record["predictor"]["kind"] = "payload:load"
    Path("run/pipeline.json").write_text(json.dumps(record))
    with pytest.raises(kr.RisanError, match="Unknown predictor kind"):
        kr.load("run").predict([[0.5, 0.5]])
    assert not Path("sentinel").exists()
