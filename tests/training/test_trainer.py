from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from support.synthetic import make_backbone, make_blobs

import keras_risan as kr
from keras_risan.backend import train_loop
from keras_risan.training.checkpoint import TrainingState
from keras_risan.training.divergence import count_divergences
from keras_risan.training.trainer import MAX_RECOVERIES, Trainer

X, Y = make_blobs(600, 2)
RECIPE = kr.Recipe("fast", "mlp", 6, 100, "adam", 0.02, keep_best=True)


def fit_model(recipe=RECIPE, model=None, callbacks=(), **keywords):
    model = model or kr.SoftmaxResponse(make_backbone(12), classes=2)
    trainer = Trainer(X, Y, [np.arange(500)], [np.arange(500, 600)], recipe, 0, **keywords)
    trainer.fit(model, callbacks)
    return model, trainer.state.history


def compute_accuracy(model):
    return np.mean(model.compute_outputs(X)["logits"].argmax(axis=1) == Y)


class CorruptWeights(keras.callbacks.Callback):
    def __init__(self, epochs, factor):
        super().__init__()
        self.epochs, self.factor = epochs, factor

    def on_epoch_begin(self, epoch, logs=None):
        if epoch in self.epochs:
            kernel = self.model.trainable_variables[-2]
            kernel.assign(kernel * self.factor)


@pytest.mark.parametrize("factor", [-1000.0, np.nan], ids=["collapse", "nan"])
def test_divergence_restores_the_best_weights_and_halves_the_rate(factor, caplog):
    model, history = fit_model(callbacks=[CorruptWeights([3], factor)])
    assert ["diverged" in epoch for epoch in history] == [False] * 3 + [True, False, False]
    assert history[-1]["learning_rate"] == pytest.approx(0.01)
    assert compute_accuracy(model) > 0.95
    assert "diverged in epoch 4" in caplog.text


def test_repeated_divergence_stops_with_the_best_weights(caplog):
    recipe = replace(RECIPE, epochs=20, keep_best=False)
    model, history = fit_model(recipe, callbacks=[CorruptWeights(range(2, 20), -1000.0)])
    assert len(history) == 2 + count_divergences(history) == 3 + MAX_RECOVERIES
    assert compute_accuracy(model) > 0.95
    assert "training stops" in caplog.text


def test_divergence_in_the_last_epoch_keeps_a_good_checkpoint():
    checkpoint = Path("checkpoint.npz")
    fit_model(callbacks=[CorruptWeights([5], np.nan)], checkpoint=checkpoint)
    assert len(TrainingState.load(checkpoint).history) == 6
    assert compute_accuracy(fit_model(checkpoint=checkpoint)[0]) > 0.95


def test_divergence_in_the_first_epoch_names_the_learning_rate():
    with pytest.raises(kr.RisanError, match=r"'learning_rate': 0\.002"):
        fit_model(callbacks=[CorruptWeights([0], np.nan)])


def test_compiled_model_keeps_its_own_optimizer():
    model = kr.SoftmaxResponse(make_backbone(12), classes=2)
    model.compile(keras.optimizers.RMSprop(0.003))
    history = fit_model(model=model)[1]
    assert isinstance(model.optimizer, keras.optimizers.RMSprop)
    assert history[0]["learning_rate"] == pytest.approx(0.003)


def test_callbacks_receive_the_validation_loss_and_can_stop_training():
    stop = keras.callbacks.EarlyStopping("val_loss", min_delta=9, patience=1)
    assert len(fit_model(callbacks=[stop])[1]) == 2


def test_many_steps_per_call_equal_single_steps(monkeypatch):
    expected = fit_model()[0].get_weights()
    monkeypatch.setattr(train_loop, "_select_steps_per_call", lambda batch, step_count: step_count)
    for actual, single in zip(fit_model()[0].get_weights(), expected, strict=True):
        np.testing.assert_allclose(actual, single, atol=1e-4)


def test_truncated_checkpoint_is_named():
    Path("checkpoint.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(kr.RisanError, match=r"checkpoint\.npz is damaged"):
        fit_model(checkpoint=Path("checkpoint.npz"))


def test_batches_avoid_the_generator_dataset_that_resets_the_allocator(monkeypatch):
    monkeypatch.delattr("tensorflow.data.Dataset.from_generator")
    assert compute_accuracy(fit_model()[0]) > 0.95


def test_weight_averaging_deploys_the_mean_of_the_final_epochs():
    kernels = []
    recorder = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: kernels.append(recorder.model.trainable_variables[0].numpy())
    )
    recipe = replace(RECIPE, weight_averaging=0.5, keep_best=False)
    model = fit_model(recipe, callbacks=[recorder])[0]
    np.testing.assert_allclose(
        model.trainable_variables[0], np.mean(kernels[3:], axis=0), atol=1e-6
    )
