import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.synthetic import make_patient_table
from support.training import raise_in_epoch

from keras_risan.training.checkpoint import TrainingState


def test_train_without_arguments_writes_a_complete_run(run_cli):
    result = run_cli("train")
    (directory,) = Path("runs").iterdir()
    for name in ("model.keras", "serving/1/saved_model.pb", "report.html", "scores.npz"):
        assert (directory / name).exists()
    test = json.loads((directory / "metrics.json").read_text())["test"]
    assert test["accuracy"] > 0.92
    assert test["cost_risk"] < 0.05
    assert f"For TF Serving: {directory}/serving/1" in result.out


def test_argument_errors_do_not_import_numpy():
    script = (
        "import sys; from keras_risan.cli.main import main;"
        "print(main(['train', '--coverage', '80']), 'numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 False\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --coverage 80", "--coverage must be above 0 and at most 1"),
        ("train --d 0.7", "at most 0.5 for 2 classes"),
        ("train --d 0.1 --coverage 0.5", "Received: --d 0.1 and --coverage 0.5"),
        ("train --method risen", "Did you mean 'risan'"),
        ("train --method missing:Model", "Cannot import --method missing:Model"),
        ("train --import missing", "Cannot import 'missing'"),
        ("train --dataset no.csv", "'no.csv'"),
        ("train --max-error 0.001", "cannot be certified"),
        ("train --max-miss 0.1 --positive tumor", "'benign', 'malignant'"),
        ("train --costs miss=1", "false-alarm"),
        ("train --set lerning_rate=1", "lerning_rate"),
        ("train --set nothing", "expected NAME=VALUE"),
        ("train --epochs many", "expected N, received 'many'"),
        ("train --epochs 0", "--epochs must be at least 1"),
        ("train --resume run --d 0.1", "Remove --d"),
        ("predict nowhere x.csv", "not a run directory"),
        ("explain cat.jpg", "risan explain RUN IMAGE"),
        ("reproduce fig99", "figure 'fig99'"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_2(run_cli, arguments, message):
    result = run_cli(*arguments.split())
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert message in result.err
    assert not list(Path("runs").glob("*"))


def test_full_disk_exits_1_and_keeps_the_checkpoint(run_cli, monkeypatch):
    raise_in_epoch(monkeypatch, 2, OSError(errno.ENOSPC, "No space left on device"))
    result = run_cli("train", "--method", "softmax", "--out", "run")
    assert result.code == 1
    assert "Free disk space" in result.err
    assert len(TrainingState.load(Path("run/checkpoint.npz")).history) == 1


def test_labels_cannot_control_the_terminal(run_cli):
    frame = make_patient_table(100).replace({"sick": "\x1b[31m"}).drop(columns="note")
    frame.to_csv("cases.csv", index=False)
    result = run_cli("train", "--dataset", "cases.csv", "--epochs", 2)
    assert r"\x1b[31m" in result.out
    assert "\x1b" not in result.out


def test_importing_tensorflow_prints_nothing(table_run):
    command = [sys.executable, "-m", "keras_risan", "export", table_run.directory, "base"]
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (result.stdout, result.stderr) == ("base/1\n", "")
