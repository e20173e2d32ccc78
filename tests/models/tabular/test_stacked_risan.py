import io
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest
from support.tabular import create_plan, make_mixed_table

from keras_risan.models.loading import load_model
from keras_risan.predictors.registry import load_predictor
from keras_risan.training.fitting import fit_plan
from keras_risan.training.tabular import stacking
from keras_risan.utils.errors import RisanError

FRAME = make_mixed_table(700, seed=1).drop(columns="y")


@pytest.fixture(scope="module")
def model():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(stacking, "select_members", lambda logits, *_: list(logits))
        return fit_plan(
            create_plan(make_mixed_table(800), d=[0.1, 0.3], epochs=3)
        ).pipeline.predictor


@pytest.fixture(scope="module")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("stacked") / "model.keras"
    model.save(path)
    return path


def test_predict_returns_the_heads_of_risan(model):
    outputs = model.predict(FRAME)
    np.testing.assert_allclose(outputs["margin"], np.abs(outputs["f"]) - outputs["rho"], atol=1e-6)
    np.testing.assert_allclose(outputs["logits"][:, 1], outputs["f"], atol=1e-5)


def test_outputs_are_bitwise_independent_of_the_other_rows(model):
    x = model.schema.encode(FRAME)
    expected = model.compute_outputs(x)["margin"]
    for indices in ([3], np.arange(5, 300, 7), np.arange(len(x))[::-1]):
        np.testing.assert_array_equal(
            model.compute_outputs(x[indices])["margin"], expected[indices]
        )


def test_calling_the_model_agrees_with_numpy(model):
    x = model.schema.encode(FRAME)
    actual = model(x)
    for name, expected in model.compute_outputs(x).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-4)


def test_loaded_model_predicts_the_same(model, model_path):
    np.testing.assert_equal(load_model(model_path).predict(FRAME), model.predict(FRAME))


def test_evaluate_reports_the_coverage_of_predict(model_path):
    loaded, y = load_model(model_path), make_mixed_table(700, seed=1)["y"]
    loaded.compile()
    metrics = loaded.evaluate(FRAME, y, batch_size=700, verbose=0, return_dict=True)
    assert metrics["coverage"] == pytest.approx(
        1 - loaded.predict(FRAME)["abstain"].mean(), abs=0.01
    )


def test_predictor_loads_without_keras_or_lightgbm(model, model_path):
    np.save("x.npy", x := model.schema.encode(FRAME))
    program = f"""
import sys, pathlib, numpy as np
from keras_risan.predictors.registry import load_predictor
predictor = load_predictor(pathlib.Path({str(model_path)!r}), {model.to_json()!r})
np.save("margin.npy", predictor.compute_scores(np.load("x.npy")).margin)
assert not {{"keras", "tensorflow", "lightgbm", "scipy"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    np.testing.assert_array_equal(np.load("margin.npy"), model.compute_scores(x).margin)


def test_a_pickled_array_in_the_archive_is_refused(model, tmp_path):
    np.savez(asset := io.BytesIO(), record=np.array([{}], object))
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("assets/ensemble.npz", asset.getvalue())
    with pytest.raises(RisanError, match=r"model\.keras"):
        load_predictor(tmp_path / "model.keras", model.to_json())


@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="Export needs TensorFlow.")
def test_saved_model_agrees_with_predict_for_any_batch_size(model, tmp_path):
    import tensorflow as tf

    model.save(tmp_path / "served")
    serve, expected = tf.saved_model.load(tmp_path / "served").serve, model.predict(FRAME)
    for row_count in (0, 1, 700, 4_100):  # The last is three blocks, with padding.
        indices = np.arange(row_count) % len(FRAME)
        columns = (values.iloc[indices] for _, values in FRAME.items())
        actual = serve(
            *(
                tf.constant(values.to_numpy(), None if values.dtype == float else tf.string)
                for values in columns
            )
        )
        np.testing.assert_allclose(actual["confidence"], expected["confidence"][indices], atol=1e-4)
        np.testing.assert_array_equal(actual["abstain"], expected["abstain"][indices])


def test_predict_rejects_an_empty_table(model):
    with pytest.raises(RisanError, match="at least one row"):
        model.predict(FRAME[:0])


def test_fit_raises_with_a_remedy(model):
    with pytest.raises(RisanError, match="'stacking': False"):
        model.fit(FRAME, np.zeros(len(FRAME)))
