import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.serving import ServedModel, assert_same_decisions
from support.synthetic import make_patient_table

import keras_risan as kr
from keras_risan.export import wide_tables
from keras_risan.export.saved_model import export_saved_model


@pytest.fixture(scope="module")
def served(table_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "1"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(wide_tables, "MIN_COLUMNS", 1)
        export_saved_model(table_run.pipeline, path)
    return ServedModel(path)


def test_signatures_equal_those_of_a_narrow_table(table_run, served):
    narrow = ServedModel(table_run.directory / "serving/1")
    assert not (served.path / "fingerprint.pb").exists()
    assert set(served.module.signatures) == set(narrow.module.signatures)
    for name in narrow.module.signatures:
        assert served.get_input_specs(name) == narrow.get_input_specs(name)


@pytest.mark.parametrize("signature", ["serving_default", "serve_json"])
def test_decisions_equal_those_of_predict(table_run, served, signature):
    frame = make_patient_table(100, seed=7).astype({"smoker": str, "age": float})
    cells = frame.astype("string").fillna("") if signature == "serve_json" else frame
    names = json.loads((served.path / "assets.extra/names.json").read_bytes())["inputs"]
    inputs = {name: cells[column].tolist() for column, name in names.items()}
    assert_same_decisions(served.predict(inputs, signature), table_run.predict(frame))


def test_weights_of_a_keras_network_are_restored(monkeypatch):
    monkeypatch.setattr(wide_tables, "MIN_COLUMNS", 1)
    run = kr.load(shutil.copytree(Path(__file__).parents[1] / "stored_runs/v2-regression", "run"))
    export_saved_model(run.pipeline, Path("served"))
    served = ServedModel(Path("served"))
    names = json.loads(Path("served/assets.extra/names.json").read_bytes())["inputs"]
    (instance,) = json.loads(Path("served/assets.extra/request.json").read_bytes())["instances"]
    expected = run.predict(
        pd.DataFrame({column: [instance[name]] for column, name in names.items()})
    )
    actual = served.predict({name: [value] for name, value in instance.items()})
    assert actual["best_guess"][0] == pytest.approx(expected["best_guess"][0], abs=1e-4)
