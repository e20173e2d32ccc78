import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from support.keras_models import (
    NEW_X,
    NEW_Y,
    ArrayBatches,
    X,
    Y,
    fit_model,
    requires_tensorflow,
)
from support.synthetic import make_backbone, make_blobs

from keras_risan.metrics import cost_risk
from keras_risan.models.backbones import mlp
from keras_risan.models.risan import RISAN
from keras_risan.models.sat import SelfAdaptiveTraining
from keras_risan.models.selectivenet import SelectiveNet
from keras_risan.models.softmax import SoftmaxResponse
from keras_risan.utils.errors import RisanError

LABELS = np.array(["no", "yes"])


@pytest.mark.parametrize(
    ("shape", "build_layer"),
    [((8, 8, 1), lambda: layers.Conv2D(8, 3, activation="relu")), ((5, 2), lambda: layers.GRU(8))],
    ids=["convolutional", "recurrent"],
)
def test_backbone_outputs_of_any_rank_are_pooled(shape, build_layer):
    keras.utils.set_random_seed(0)
    y = np.arange(256) % 2
    x = np.random.default_rng(0).normal(size=(256, *shape)) + y.reshape(-1, *[1] * len(shape))
    model = fit_model(RISAN(keras.Sequential([build_layer()])), x, 2 * y - 1, 15, 64)
    assert np.mean(model.predict(x)["best_guess"] == 2 * y - 1) > 0.85


@pytest.mark.parametrize(
    "weights",
    [{"class_weight": {"no": 1, "yes": 9}}, {"sample_weight": 1.0 + 8 * Y}],
    ids=["class_weight", "sample_weight"],
)
def test_weights_shift_the_decision_boundary(weights):
    model = fit_model(RISAN(make_backbone()), y=LABELS[Y], epochs=4, **weights)
    assert np.mean(model.predict(NEW_X)["best_guess"] == "yes") > 0.65


@requires_tensorflow
def test_shuffled_tf_dataset_keeps_labels_aligned_in_calibration():
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices((X, 2 * Y - 1)).shuffle(3000).batch(128)
    model = fit_model(RISAN(make_backbone(), d=0.2), data, None, 2, None, validation_data=data)
    outputs = model.calibrate(data).predict(tf.data.Dataset.from_tensor_slices(NEW_X).batch(500))
    assert cost_risk(outputs["best_guess"] != 2 * NEW_Y - 1, outputs["abstain"], 0.2) < 0.14


def test_classes_are_read_from_every_batch_of_a_py_dataset():
    x, y = make_blobs(192, 3)
    order = np.argsort(y)
    model = fit_model(SoftmaxResponse(make_backbone(12)), ArrayBatches(x[order], y[order]), None)
    assert model.classes == [0, 1, 2]
    assert np.mean(model.predict(x)["best_guess"] == y) > 0.9


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
def test_generator_requires_classes_and_loses_no_batch():
    def generate_batches():
        return ((X[start : start + 100], LABELS[Y[start : start + 100]]) for start in (0, 100, 200))

    with pytest.raises(RisanError, match="`classes` must be passed"):
        fit_model(SoftmaxResponse(make_backbone()), generate_batches(), None)
    model = SoftmaxResponse(make_backbone(), classes=["no", "yes"])
    fit_model(model, generate_batches(), None, 1, None, shuffle=False)
    plain_model = keras.Sequential([keras.Input((2,)), layers.Dense(1)])
    plain_model.compile(loss="mse")
    plain_model.fit(((x, y == "yes") for x, y in generate_batches()), shuffle=False, verbose=0)
    assert model.optimizer.iterations.numpy() == plain_model.optimizer.iterations.numpy()
    assert len(model.predict(generate_batches())["abstain"]) == 300


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, (X > 0).astype(int), "not one-hot"),
        (X, Y[:-1], "one label for each"),
        (X, np.zeros(len(X)), "two classes"),
        (X, np.where(Y, 1.0, np.nan) * np.arange(len(Y)) % 2, "missing"),
        (X, None, "`y` is required"),
        (np.where(X > 3, np.nan, X), Y, "NaN"),
        (pd.DataFrame({"site": LABELS[Y], "dose": X[:, 0]}), Y, "only numbers or only strings"),
    ],
    ids=["multi-hot", "length", "one class", "missing label", "no labels", "NaN input", "mixed"],
)
def test_invalid_training_data_is_refused(x, y, message):
    with pytest.raises(RisanError, match=message):
        fit_model(RISAN(make_backbone()), x, y)


def test_label_outside_the_declared_classes_is_refused():
    with pytest.raises(RisanError, match="not among the model's classes"):
        fit_model(RISAN(make_backbone(), classes=2), y=Y + 1)


def test_cost_above_that_of_guessing_is_refused():
    with pytest.raises(RisanError, match=r"at most 0\.5"):
        fit_model(RISAN(make_backbone(), d=0.7))


def test_class_count_cannot_change_after_build():
    model = RISAN(make_backbone())
    model.build((None, 2))
    with pytest.raises(RisanError, match="`classes=3`"):
        model.fit_targets(np.arange(3))


def test_further_training_discards_calibration_and_does_not_repeat_the_warmup():
    model = fit_model(RISAN(make_backbone(), d=0.2), epochs=1).calibrate(X, Y, coverage=0.5)
    initial_weights = model.rho_head.get_weights()
    model.fit(X, Y, batch_size=128, verbose=0)
    assert model.policy.point.rule == "raw"
    assert np.abs(model.rho_head.get_weights()[-1] - initial_weights[-1]).max() > 0.01


@pytest.mark.parametrize("model_class", [RISAN, SelfAdaptiveTraining])
def test_vectorized_ensemble_trains_and_validates_on_shared_rows(model_class):
    model = model_class(mlp((8,), members=2), members=2)
    history = fit_model(model, epochs=4, validation_split=0.3).history.history
    assert history["val_accuracy"][-1] > 0.75
    if model_class is RISAN:  # SAT's training loss has moving-average targets, so it differs.
        assert history["val_loss"][-1] == pytest.approx(history["loss"][-1], rel=0.3)


def test_regression_predicts_in_target_units_from_a_data_frame():
    frame, y = pd.DataFrame(X, columns=["a", "b"]), 500 + 100 * X[:, 0]
    model = fit_model(SelectiveNet(make_backbone(), regression=True), frame, y)
    outputs = model.calibrate(frame, y, coverage=0.6).predict(frame)
    assert np.abs(outputs["best_guess"] - y).mean() < 15
    np.testing.assert_array_equal(np.isnan(outputs["prediction"]), outputs["abstain"])


def test_classification_methods_refuse_regression():
    with pytest.raises(RisanError, match="only classifies"):
        RISAN(make_backbone(), regression=True)
