import keras
import numpy as np
import pytest
from keras import metrics
from sklearn.metrics import precision_score, roc_auc_score
from support.keras_models import NEW_X, NEW_Y, X, Y, fit_model
from support.synthetic import make_backbone, make_blobs

from keras_risan.models.risan import RISAN
from keras_risan.models.softmax import SoftmaxResponse
from keras_risan.utils.errors import RisanError


def test_callbacks_infer_the_mode_of_each_logged_metric():
    improves_upward = {"accuracy": True, "coverage": True, "selective_risk": False}
    improves_upward |= {"cost_risk": False, "loss": False}
    callbacks = [
        keras.callbacks.EarlyStopping(f"val_{name}", patience=9) for name in improves_upward
    ]
    checkpoint = keras.callbacks.ModelCheckpoint("best.keras", "val_accuracy", save_best_only=True)
    options = {"validation_split": 0.3, "callbacks": [*callbacks, checkpoint]}
    history = fit_model(RISAN(make_backbone()), epochs=3, **options).history.history
    for callback, is_upward in zip(callbacks, improves_upward.values(), strict=True):
        assert callback.best == (max if is_upward else min)(history[callback.monitor])
    assert checkpoint.best == max(history["val_accuracy"])
    names = {*improves_upward, "mean_abs_f", "mean_rho"}
    assert set(history) == names | {f"val_{name}" for name in names}


def test_binary_and_sparse_keras_metrics_work_together_and_survive_reloading():
    model = RISAN(make_backbone())
    binary = [metrics.AUC(name="auc"), metrics.Precision(name="precision"), "binary_accuracy"]
    model.compile(metrics=[*binary, "sparse_categorical_accuracy", "accuracy"])
    model.build((None, 2))
    model.optimizer.build(model.trainable_variables)
    model.save("model.keras")
    logs = keras.saving.load_model("model.keras").evaluate(X, Y, 1000, 0, return_dict=True)
    outputs = model.predict(X)
    assert logs["auc"] == pytest.approx(roc_auc_score(Y, outputs["probabilities"][:, 1]), abs=2e-3)
    assert logs["precision"] == pytest.approx(precision_score(Y, outputs["best_guess"]), abs=2e-3)
    for name in ("binary_accuracy", "sparse_categorical_accuracy", "accuracy"):
        assert logs[name] == pytest.approx(np.mean(outputs["best_guess"] == Y), abs=2e-3)


def test_categorical_metrics_receive_one_hot_labels():
    x, y = make_blobs(90, 3)
    model = SoftmaxResponse(make_backbone(12), classes=3)
    model.compile(metrics=["categorical_accuracy", metrics.F1Score("micro", name="f1")])
    logs = model.evaluate(x, y, 90, 0, return_dict=True)
    assert [logs["categorical_accuracy"], logs["f1"]] == pytest.approx([logs["accuracy"]] * 2)


def test_evaluate_reports_the_calibrated_and_guarded_decisions():
    model = fit_model(RISAN(make_backbone()), epochs=2).calibrate(X, Y, d=0.3)
    x = np.where(np.arange(2000)[:, None] < 100, 1e4, NEW_X)
    logs, outputs = model.evaluate(x, NEW_Y, 500, 0, return_dict=True), model.predict(x)
    errors = outputs["best_guess"] != NEW_Y
    assert outputs["abstain"][:100].all()
    assert logs["coverage"] == pytest.approx(1 - outputs["abstain"].mean())
    assert logs["selective_risk"] == pytest.approx(errors[~outputs["abstain"]].mean())
    assert logs["cost_risk"] == pytest.approx(np.where(outputs["abstain"], 0.3, errors).mean())
    assert logs["mean_abs_f"] == pytest.approx(np.abs(outputs["f"]).mean(), rel=1e-4)
    assert logs["mean_rho"] == pytest.approx(outputs["rho"].mean(), rel=1e-4)


def test_compile_refuses_a_loss():
    with pytest.raises(RisanError, match="`loss` must be omitted"):
        RISAN(make_backbone()).compile("adam", "mse")
