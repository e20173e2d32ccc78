"""What each release stored still opens, predicts the same, and can be used further."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import keras_risan as kr
from keras_risan.runs.format import FORMAT_VERSION

STORED = Path(__file__).parents[1] / "stored_runs"
RUNS = sorted(path.parent.name for path in STORED.glob("*/metrics.json"))
MODELS = sorted(set(STORED.glob("*-models/*.keras")) - set(STORED.glob("*/custom-loss.keras")))


def assert_expected_predictions(run, tolerance=1e-4):
    expected = pd.read_csv(run.directory / "expected.csv")
    run.predict(next(run.directory.glob("inputs.*"))).to_csv("actual.csv", index=False)
    actual = pd.read_csv("actual.csv")[expected.columns]
    pd.testing.assert_frame_equal(actual, expected, atol=tolerance, rtol=1e-4)


def test_every_format_version_has_stored_runs():
    assert {int(name[1 : name.index("-")]) for name in RUNS} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("name", RUNS)
def test_stored_run_predicts_the_same(name):
    run = kr.load(shutil.copytree(STORED / name, "run"))
    assert_expected_predictions(run)
    assert f"{run.metrics['test']['n']:,}" in run.summary()[0]


@pytest.mark.parametrize("name", RUNS)
def test_stored_run_can_be_recalibrated_and_exported(name):
    kr.calibrate(shutil.copytree(STORED / name, "run"), coverage=1.0)
    run = kr.load("run")
    assert run.metrics["test"]["coverage"] > 0.9
    assert (run.serving_directory / "saved_model.pb").exists()
    assert (run.directory / "report.html").exists()


@pytest.mark.parametrize(
    "directory", sorted(STORED.glob("*-unfinished")), ids=lambda path: path.name
)
def test_unfinished_run_resumes_to_the_same_predictions(directory):
    messages = []
    run = kr.resume(shutil.copytree(directory, "run"), "run/train.csv", messages.append)
    assert "Resuming after epoch 2 of 6." in messages
    # The decisions are equal. The confidence comes from the installed release's calibration.
    assert_expected_predictions(run, tolerance=0.03)


def test_unfinished_format_1_run_restarts_if_its_data_encodes_differently():
    shutil.copytree(STORED / "v1-unfinished", "run")
    pd.read_csv("run/train.csv")[:150].to_csv("other.csv", index=False)
    messages = []
    run = kr.resume("run", "other.csv", messages.append)
    assert "training restarts" in messages[0]
    assert sum(run.metrics["roles"].values()) == 150
    assert Path("run/checkpoint-format-1.npz").exists()


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_model_predicts_the_same(path):
    expected = dict(np.load(path.with_suffix(".npz")))
    actual = keras.saving.load_model(path).predict(expected.pop("x"))
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, atol=1e-4, rtol=1e-4, err_msg=name)
        else:
            assert actual[name].tolist() == values.tolist(), name


@pytest.mark.parametrize("path", sorted(STORED.glob("*/custom-loss.keras")))
def test_stored_loss_and_metrics_evaluate_the_same(path):
    expected = dict(np.load(path.with_suffix(".npz")))
    x, y = expected.pop("x"), expected.pop("y")
    actual = keras.saving.load_model(path).evaluate(x, y, verbose=0, return_dict=True)
    assert actual == pytest.approx(
        {name: float(value) for name, value in expected.items()}, abs=1e-5
    )
