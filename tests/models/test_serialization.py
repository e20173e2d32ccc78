import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from support.keras_models import X
from support.synthetic import make_backbone

from keras_risan.models.risan import RISAN
from keras_risan.utils.errors import RisanError

STORED = Path(__file__).resolve().parents[1] / "stored_runs"


def test_every_stored_file_loads_after_a_bare_import():
    script = """
import sys, keras_risan, keras
print(*sorted({type(keras.saving.load_model(path)).__name__ for path in sys.argv[1:]}))
"""
    command = [sys.executable, "-c", script, *STORED.glob("v1-*/*.keras")]
    assert subprocess.check_output(command, text=True).split() == [
        *("DAC", "ExistingClassifier", "KernelMachine", "MCDropout", "RISAN", "SelectiveNet"),
        *("Sequential", "SoftmaxResponse"),
    ]


@pytest.mark.parametrize("name", ["risan-const", "risan-vgg"])
def test_format_1_risan_keeps_its_rho_offset_when_saved_again(name):
    expected = np.load(STORED / f"v1-models/{name}.npz")
    keras.saving.load_model(STORED / f"v1-models/{name}.keras").save("model.keras")
    model = keras.saving.load_model("model.keras")
    outputs = model.predict(expected["x"])
    np.testing.assert_allclose(outputs["margin"], expected["margin"], atol=1e-4)
    np.testing.assert_array_equal(outputs["abstain"], expected["abstain"])
    assert int(model.optimizer.iterations) == 12


def test_labels_that_resemble_keras_markers_survive_saving():
    model = RISAN(make_backbone(), classes=["class_name", "__tuple__"])
    expected = model.predict(X[:9])["best_guess"]
    model.save("model.keras")
    actual = keras.saving.load_model("model.keras").predict(X[:9])["best_guess"]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda model: model.save("model.h5"), "`filepath`"),
        (lambda model: model.save("existing.keras", overwrite=False), "exists"),
        (lambda model: model.export("serving", format="onnx"), "`format`"),
        (lambda model: model.export("serving"), "fitted"),
    ],
)
def test_unsupported_saves_are_refused(save, message):
    Path("existing.keras").touch()
    with pytest.raises(RisanError, match=message):
        save(RISAN(make_backbone()))
