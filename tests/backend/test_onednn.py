import os
import platform
import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_risan as kr
from keras_risan.backend.onednn import enable_onednn
from keras_risan.backend.tracing import InferenceCache
from keras_risan.gradcam.maps import grad_cam
from keras_risan.training.features import map_batches

SCRIPT = """
import os, sys
from keras_risan.cli import commands, main
print_setting = lambda **_: print(os.environ.get("TF_ENABLE_ONEDNN_OPTS"), "tensorflow" in sys.modules)
commands.run_train = commands.run_predict = print_setting
main.main(sys.argv[1:])
"""


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="x86-64")
@pytest.mark.parametrize("command", ["train --dataset digits", "predict run photo.jpg"])
def test_commands_enable_onednn_before_tensorflow_is_imported(command):
    environment = {k: v for k, v in os.environ.items() if k != "TF_ENABLE_ONEDNN_OPTS"}
    arguments = [sys.executable, "-c", SCRIPT, *command.split()]
    assert subprocess.check_output(arguments, env=environment, text=True).strip() == "1 False"


def test_onednn_setting_of_the_user_is_kept(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    enable_onednn()
    assert os.environ["TF_ENABLE_ONEDNN_OPTS"] == "0"


@pytest.mark.parametrize(("setting", "last_size"), [("1", 2), ("0", 1)])
def test_no_single_image_reaches_onednn(monkeypatch, setting, last_size):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", setting)
    x = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), "uint8")
    model = kr.RISAN(kr.backbones.small_cnn(x, (4,)))
    expected = model.compute_outputs(x)["logits"]
    sizes, run_model = [], InferenceCache.run_model

    def record_size(cache, network, batch):
        sizes.append(len(batch))
        return run_model(cache, network, batch)

    monkeypatch.setattr(InferenceCache, "run_model", record_size)
    np.testing.assert_allclose(model.compute_outputs(x, 4)["logits"], expected, atol=1e-5)
    assert sizes == [4, last_size]

    batch_sizes = map_batches(lambda batch: np.full(len(batch), len(batch)), x, np.array([3]))
    assert batch_sizes.tolist() == [last_size]


def test_no_single_image_reaches_onednn_in_grad_cam(monkeypatch):
    sizes = []
    record_size = keras.layers.Lambda(lambda x: sizes.append(x.shape[0]) or x)
    layers = [record_size, keras.layers.Conv2D(4, 3), keras.layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    x, targets = np.random.default_rng(0).random((1, 8, 8, 3)), [lambda outputs: outputs[:, 0]]
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    expected = grad_cam(model, x, targets)
    sizes.clear()
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    np.testing.assert_allclose(grad_cam(model, x, targets), expected, atol=1e-6)
    assert set(sizes) == {2}
