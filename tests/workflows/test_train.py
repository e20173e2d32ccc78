import signal
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support.synthetic import (
    make_backbone,
    make_logistic_data,
    make_patch_images,
    make_patient_table,
)
from support.training import raise_in_epoch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_risan as kr

X, Y, _ = make_logistic_data(300)
CUSTOM_METHOD = """
import keras_risan as kr

def fit_model(task):
    model = kr.SoftmaxResponse(task.backbone(), classes=task.classes)
    task.trainer.fit(model)
    return model
"""


def interrupt_training(run_cli, monkeypatch, *arguments):
    with monkeypatch.context() as patch:
        raise_in_epoch(patch, 3, KeyboardInterrupt())
        return run_cli("train", *arguments, "--epochs", 4, "--out", "interrupted")


def test_every_row_has_one_role(table_run):
    test_count = table_run.metrics["test"]["n"]
    assert sum(table_run.metrics["roles"].values()) == len(set(table_run.score_store.ids)) == 2000
    assert table_run.metrics["roles"]["test"] == test_count == pytest.approx(400, abs=2)


def test_guarantee_is_certified_on_rows_with_no_other_role():
    run = kr.train(make_patient_table(1500), max_miss=0.1, positive="sick", epochs=4)
    assert run.metrics["policy"]["certificate"]["certified"]
    assert run.metrics["roles"]["certify"] == pytest.approx(360, abs=2)
    assert sum(run.metrics["roles"].values()) == len(set(run.score_store.ids)) == 1500


def test_predictions_are_independent_of_test_labels():
    runs = []
    for name, labels in (("a.npz", Y[200:]), ("b.npz", 1 - Y[200:])):
        np.savez(name, x_train=X[:200], y_train=Y[:200], x_test=X[200:], y_test=labels)
        runs.append(kr.train(name, epochs=3))
    pd.testing.assert_frame_equal(runs[0].predict(X), runs[1].predict(X))


def test_existing_run_is_never_replaced(table_run):
    with pytest.raises(kr.RisanError, match="never replaced"):
        kr.train(out=table_run.directory)


def test_interrupted_image_run_resumes_to_the_same_metrics(run_cli, monkeypatch):
    x, y, _ = make_patch_images(120)
    np.savez("data.npz", x=x, y=y)
    result = interrupt_training(
        run_cli, monkeypatch, "--dataset", "data.npz", "--set", "widths=[8]"
    )
    assert result.code == 130
    assert "risan train --resume interrupted" in result.err
    assert "after epoch 2 of 4" in run_cli("train", "--resume", "interrupted").out
    expected = kr.train("data.npz", epochs=4, overrides={"widths": [8]})
    assert kr.load("interrupted").metrics == expected.metrics


def test_resume_rejects_changed_data(run_cli, monkeypatch):
    np.savez("data.npz", x=X, y=Y)
    interrupt_training(run_cli, monkeypatch, "--dataset", "data.npz", "--method", "softmax")
    np.savez("data.npz", x=X, y=1 - Y)
    assert "has changed" in run_cli("train", "--resume", "interrupted").err


def test_resume_of_a_finished_run_changes_nothing(run_cli, table_run_copy):
    assert "already finished" in run_cli("train", "--resume", table_run_copy).out
    assert [path.name for path in (table_run_copy / "serving").iterdir()] == ["1"]


def test_resume_imports_a_custom_method_only_when_asked(run_cli, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_method.py").write_text(CUSTOM_METHOD)
    arguments = ["--method", "my_method:fit_model", "--set", "members=null"]
    message = interrupt_training(run_cli, monkeypatch, *arguments).err
    del sys.modules["my_method"]
    assert "--import" in run_cli("train", "--resume", "interrupted").err
    assert "my_method" not in sys.modules
    assert run_cli(*message.partition("risan ")[2].split()).code == 0


def test_sigterm_saves_a_checkpoint_that_resumes_to_the_same_metrics():
    make_patient_table(600).to_csv("cases.csv", index=False)
    command = [
        sys.executable,
        "-m",
        "keras_risan",
        "train",
        "--dataset",
        "cases.csv",
        "--out",
        "run",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while not Path("run/checkpoint.npz").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGTERM)
        assert b"risan train --resume run" in process.stderr.read()
    assert kr.resume("run").metrics == kr.train("cases.csv").metrics


def test_keras_backbone_and_callbacks_train_from_tf_data_and_resume():
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    backbone, dataset = make_backbone(), tf.data.Dataset.from_tensor_slices((X, Y)).batch(64)
    weights, callback = backbone.get_weights(), keras.callbacks.LambdaCallback(interrupt)
    with pytest.raises(KeyboardInterrupt):
        kr.train(dataset, backbone=backbone, callbacks=[callback], epochs=20, out="run")
    run = kr.resume("run", dataset)
    assert run.metrics["test"]["accuracy"] > 0.7
    assert run.model.backbone.count_params() == backbone.count_params()
    np.testing.assert_array_equal(backbone.get_weights()[0], weights[0])


@pytest.mark.parametrize("method", ["risan", "softmax"])
def test_tensorboard_receives_every_epoch(method):
    run = kr.train((X, Y), method=method, epochs=3, tensorboard=True)
    events = EventAccumulator(str(run.directory / "tensorboard/train"), {"tensors": 0}).Reload()
    assert len(events.Tensors("epoch_loss")) == len(run.metrics["history"]) > 0
