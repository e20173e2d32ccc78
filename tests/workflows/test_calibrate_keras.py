from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.score_tables import replace_slow_writers
from support.synthetic import make_backbone, make_logistic_data

import keras_risan as kr


@pytest.fixture
def skip_slow_writers(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)


def build_classifier(weights, activation=None, shape=None):
    weights = np.array(weights, "float32")
    inputs = (
        [keras.Input(shape), keras.layers.Flatten()] if shape else [keras.Input((len(weights),))]
    )
    model = keras.Sequential([*inputs, keras.layers.Dense(weights.shape[1], activation)])
    model.set_weights([weights, np.zeros(weights.shape[1])])
    return model


@pytest.mark.parametrize(
    ("units", "activation"), [(1, "sigmoid"), (1, None), (2, "softmax"), (2, None)]
)
def test_an_overconfident_classifier_gains_chows_rule(
    run_cli, skip_slow_writers, units, activation
):
    x, y, _ = make_logistic_data(800)
    weights = [[100], [0]] if units == 1 else [[-50, 50], [0, 0]]
    build_classifier(weights, activation).save("mine.keras")
    before = Path("mine.keras").read_bytes()
    frame = pd.DataFrame(
        {"id": range(800), "a": x[:, 0], "b": x[:, 1], "y": np.array(["no", "yes"])[y]}
    )
    frame.to_csv("data.csv", index=False)
    assert run_cli("calibrate", "mine.keras", "data.csv", "--d", 0.2, "--out", "run").code == 0
    decisions = kr.load("run").predict(frame)
    assert ((decisions["best_guess"] == "yes") == (x[:, 0] > 0)).all()
    assert np.mean(decisions["abstain"] == (np.abs(2.5 * x[:, 0]) < np.log(4))) > 0.9
    assert Path("mine.keras").read_bytes() == before


def test_most_rows_certify_a_wrapped_classifier(skip_slow_writers):
    x, y, _ = make_logistic_data(1000)
    run = kr.calibrate(build_classifier([[2.5], [0]]), (x, y), max_error=0.15)
    assert run.metrics["roles"]["certify"] == pytest.approx(600, abs=2)
    assert run.policy.certificate["certified"]


def test_outputs_that_no_label_has_stay_classes(skip_slow_writers):
    x, y, _ = make_logistic_data(200)
    run = kr.calibrate(build_classifier([[-2, 0, 2], [0, 0, 0]]), (x, 2 * y))
    assert run.config["classes"] == [0, 1, 2]


def test_numeric_class_directories_are_read_in_keras_order(skip_slow_writers):
    rng, names = np.random.default_rng(0), sorted(map(str, range(11)))
    for name in names:
        Path("images", name).mkdir(parents=True)
        for index in range(8):
            pixels = rng.integers(0, 40, (11, 11), "uint8")
            pixels[names.index(name)] = 255
            Image.fromarray(pixels).save(f"images/{name}/{index}.png")
    weights = np.repeat(np.eye(11), 11, axis=0) / 255
    run = kr.calibrate(build_classifier(weights, shape=(11, 11, 1)), "images")
    assert run.metrics["test"]["accuracy"] == 1
    numeric_order = build_classifier(weights[:, np.argsort([*map(int, names)])], shape=(11, 11, 1))
    with pytest.raises(kr.RisanError, match=r"`classes=\['0', '1', '2', '3'"):
        kr.calibrate(numeric_order, "images")
    assert kr.calibrate(numeric_order, "images", classes=range(11)).metrics["test"]["accuracy"] == 1


def test_an_inverted_binary_classifier_gets_a_warning(skip_slow_writers):
    run = kr.calibrate(build_classifier([[-2.5], [0]]), make_logistic_data(300)[:2])
    assert any("`classes=['1', '0']`" in line for line in run.summary())


def test_a_legacy_hdf5_classifier_becomes_a_run(skip_slow_writers):
    x, y, _ = make_logistic_data(200)
    build_classifier([[-1, 1], [0, 0]], "softmax").save("model.h5")
    kr.calibrate("model.h5", (x, y), d=0.2, out="run")
    assert ((kr.load("run").predict(x)["best_guess"] == 1) == (x[:, 0] > 0)).all()


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_lambda_is_refused_before_it_runs_or_a_run_is_written(is_saved):
    layer = keras.layers.Lambda(lambda x: (open("sentinel", "w").close(), x)[1])
    model = keras.Sequential([keras.Input((2,)), layer, keras.layers.Dense(2)])
    model.save("code.keras")
    Path("sentinel").unlink()
    with pytest.raises(kr.RisanError, match="Python lambda"):
        kr.calibrate("code.keras" if is_saved else model, make_logistic_data(50)[:2], out="run")
    assert not Path("run").exists()
    assert not Path("sentinel").exists()


def test_a_table_of_the_wrong_width_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 3))).assign(y=[0, 1] * 20)
    with pytest.raises(kr.RisanError, match="takes 2 numbers per row"):
        kr.calibrate(build_classifier([[1], [0]]), frame)


def test_a_model_fitted_by_hand_becomes_a_run_with_a_report():
    x, y, _ = make_logistic_data(1200)
    model = kr.RISAN(make_backbone(), d=0.2)
    with pytest.raises(kr.RisanError, match="Fit it first"):
        kr.calibrate(model, (x, y))
    model.compile(keras.optimizers.Adam(0.02))
    model.fit(x[:600], y[:600], epochs=4, verbose=0)
    policy = model.policy
    run = kr.calibrate(model, (x[600:], y[600:]), out="run")
    assert model.policy == policy
    assert run.policy.point.d == 0.2
    assert run.metrics["test"]["cost_risk"] < run.metrics["test"]["always_abstain"]
    assert run.metrics["warnings"] == []
    assert Path("run/report.html").exists()
    assert Path("run/serving/1/saved_model.pb").exists()
    assert run.predict(x[:9])["abstain"].tolist() == run.model.predict(x[:9])["abstain"].tolist()
