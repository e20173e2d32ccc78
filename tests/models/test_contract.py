"""Every model class and every kind of input, through the life cycle of a Keras model."""

from typing import Any, NamedTuple

import keras
import numpy as np
import pytest
from keras import layers
from support.keras_models import ArrayBatches, requires_tensorflow
from support.synthetic import make_blobs

from keras_risan.models.dac import DAC
from keras_risan.models.gambler import DeepGamblers
from keras_risan.models.mc_dropout import MCDropout
from keras_risan.models.risan import RISAN
from keras_risan.models.sat import SelfAdaptiveTraining
from keras_risan.models.selectivenet import SelectiveNet
from keras_risan.models.softmax import SoftmaxResponse

LABELS = np.array(["ant", "bee", "cat"])
X, Y = make_blobs(384, 3, deviation=2)
BATCH_COUNT = 6


class Case(NamedTuple):
    backbone: keras.Layer
    data: tuple[Any, ...]  # The arguments of `fit`.
    arrays: Any
    request: dict[str, Any]  # The inputs of the SavedModel.


def build_dense_backbone():
    return keras.Sequential([keras.Input((12,)), layers.Dense(16, "relu")])


def build_merging_backbone(inputs):
    merged = layers.Concatenate()(keras.tree.flatten(inputs))
    return keras.Model(inputs, layers.Dense(16, "relu")(merged))


def make_array_case(y):
    return Case(build_dense_backbone(), (X, y), X, {"x": X})


def make_dict_case(y):
    x = {"left": X[:, :5], "right": X[:, 5:]}
    inputs = {name: keras.Input(values.shape[1:], name=name) for name, values in x.items()}
    return Case(build_merging_backbone(inputs), (x, y), x, x)


def make_list_case(y):
    x = [X[:, :5], X[:, 5:]]
    backbone = build_merging_backbone([keras.Input((5,)), keras.Input((7,))])
    return Case(backbone, (x, y), x, {"x_0": x[0], "x_1": x[1]})


def make_string_case(y):
    x = np.array([" ".join(f"w{i}" for i in np.flatnonzero(row > 0)) for row in X], object)
    vocabulary = [f"w{index}" for index in range(12)]
    vectorizer = layers.TextVectorization(vocabulary=vocabulary, output_mode="multi_hot")
    stack = [keras.Input((), dtype="string"), vectorizer, layers.Dense(16, "relu")]
    return Case(keras.Sequential(stack), (x, y), x, {"x": x})


def wrap_in_tf_dataset(make_case):
    def make_tf_case(y):
        import tensorflow as tf

        case = make_case(y)
        x = tuple(case.arrays) if isinstance(case.arrays, list) else case.arrays
        return case._replace(data=(tf.data.Dataset.from_tensor_slices((x, y)).batch(64),))

    return make_tf_case


def make_py_dataset_case(y):
    return make_array_case(y)._replace(data=(ArrayBatches(X, y),))


CASES = {
    "array": make_array_case,
    "dict": make_dict_case,
    "list": make_list_case,
    "string": make_string_case,
    "tf.data": wrap_in_tf_dataset(make_array_case),
    "tf.data of strings": wrap_in_tf_dataset(make_string_case),
    "tf.data of tuples": wrap_in_tf_dataset(make_list_case),
    "PyDataset": make_py_dataset_case,
}
# Input handling is shared by all classes, so each class and each kind is covered, not each pair.
COMBINATIONS = [
    (RISAN, "array"),
    pytest.param(RISAN, "tf.data of strings", marks=requires_tensorflow),
    (SelectiveNet, "dict"),
    (DAC, "PyDataset"),
    pytest.param(SoftmaxResponse, "string", marks=requires_tensorflow),
    pytest.param(MCDropout, "tf.data of tuples", marks=requires_tensorflow),
    (SelfAdaptiveTraining, "list"),
    pytest.param(DeepGamblers, "tf.data", marks=requires_tensorflow),
]


def fit_case(model, case, epochs):
    batch_size = 64 if len(case.data) > 1 else None
    model.fit(*case.data, batch_size=batch_size, epochs=epochs, shuffle=False, verbose=0)
    return model


def assert_training_resumes_after_reload(model, case, completed_epochs):
    restored = keras.saving.load_model("model.keras")
    fit_case(restored, case, 1)
    assert int(restored.optimizer.iterations) == (completed_epochs + 1) * BATCH_COUNT
    if not isinstance(model, MCDropout):  # Keras does not save dropout's random state.
        expected_weights = fit_case(model, case, 1).get_weights()
        for actual, expected in zip(restored.get_weights(), expected_weights, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("model_class", "kind"), COMBINATIONS)
def test_model_fits_calibrates_reloads_exports_and_trains_further(model_class, kind):
    keras.utils.set_random_seed(0)
    case = CASES[kind](LABELS[Y])
    model = model_class(case.backbone)
    model.compile(keras.optimizers.Adam(0.02))
    fit_case(model, case, 8).calibrate(*case.data, coverage=0.7).save("model.keras")

    outputs = model.predict(case.data[0])
    assert np.mean(outputs["best_guess"] == LABELS[Y]) > 0.65
    assert 1 - outputs["abstain"].mean() == pytest.approx(0.7, abs=0.03)
    assert (outputs["prediction"] == np.where(outputs["abstain"], "", outputs["best_guess"])).all()
    assert (outputs["reason"] == np.where(outputs["abstain"], "low_confidence", "")).all()
    assert "embedding" not in outputs

    reloaded_outputs = keras.saving.load_model("model.keras").predict(case.arrays)
    np.testing.assert_array_equal(reloaded_outputs["best_guess"], outputs["best_guess"])
    np.testing.assert_allclose(reloaded_outputs["confidence"], outputs["confidence"], atol=1e-5)

    if keras.config.backend() == "tensorflow":
        import tensorflow as tf

        model.save("serving/1")
        request = {name: tf.constant(values) for name, values in case.request.items()}
        served = tf.saved_model.load("serving/1").signatures["serving_default"](**request)
        # The row at the threshold may round to either side.
        assert (served["abstain"].numpy() != outputs["abstain"]).sum() <= 1
        np.testing.assert_allclose(served["confidence"], outputs["confidence"], atol=1e-5)

    assert_training_resumes_after_reload(model, case, completed_epochs=8)


@pytest.mark.parametrize("kind", ["dict", "PyDataset"])
def test_plain_keras_model_meets_the_same_expectations(kind):
    case = CASES[kind](Y)
    inputs = case.backbone.input if kind == "dict" else keras.Input((12,))
    model = keras.Model(inputs, layers.Dense(3)(case.backbone(inputs)))
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(True))
    fit_case(model, case, 1).save("model.keras")
    assert_training_resumes_after_reload(model, case, completed_epochs=1)
