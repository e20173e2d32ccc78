import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from support.keras_models import NEW_X, NEW_Y, X, Y, fit_model
from support.synthetic import make_backbone

from keras_risan.models.risan import RISAN
from keras_risan.models.softmax import SoftmaxResponse
from keras_risan.utils.errors import RisanError


@pytest.fixture(scope="module")
def model():
    return fit_model(RISAN(make_backbone(), d=0.2), epochs=2)


@pytest.fixture(scope="module")
def dict_model():
    inputs = {"a": keras.Input((1,), name="a"), "b": keras.Input((1,), name="b")}
    backbone = keras.Model(inputs, layers.Dense(8, "relu")(layers.Add()([*inputs.values()])))
    return fit_model(SoftmaxResponse(backbone), {"a": X[:, :1], "b": X[:, 1:]}, epochs=1)


def test_invalid_inputs_are_never_answered(model):
    x = np.array([[3, 0], [np.nan, 0], [np.inf, 0], [1e6, 0]])
    outputs = model.calibrate(NEW_X, NEW_Y, coverage=1.0).predict(x)
    assert outputs["reason"].tolist() == ["", *["invalid_input"] * 3]
    assert outputs["confidence"][1:].tolist() == [0, 0, 0]


def test_nonfinite_values_in_a_dict_input_are_never_answered(dict_model):
    outputs = dict_model.predict({"a": [[9.0], [np.nan], [-np.inf]], "b": np.zeros((3, 1))})
    assert outputs["reason"][1:].tolist() == ["invalid_input"] * 2


def test_dict_model_ignores_additional_inputs_and_names_absent_ones(dict_model):
    x = {"a": X[:5, :1], "b": X[:5, 1:]}
    expected = dict_model.predict(x)["confidence"]
    np.testing.assert_array_equal(dict_model.predict(x | {"c": X})["confidence"], expected)
    with pytest.raises(RisanError, match="lacks the inputs 'b'"):
        dict_model.predict({"a": X[:5, :1]})
    with pytest.raises(RisanError, match="structure and dtypes"):
        dict_model.predict(X)


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.zeros((2, 3)), "shape"), (np.zeros((0, 2)), "at least one row"), ([X, X], "one array")],
)
def test_predict_refuses_inputs_of_another_form(model, x, message):
    with pytest.raises(RisanError, match=message):
        model.predict(x)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, pd.DataFrame, keras.ops.convert_to_tensor])
def test_predict_accepts_lists_frames_and_tensors(model, convert):
    np.testing.assert_array_equal(model.predict(convert(X[:5]))["f"], model.predict(X[:5])["f"])


@pytest.mark.parametrize("row_count", [5, 20, 77])
def test_outputs_are_invariant_to_row_index(model, row_count):
    forward, backward = (model.compute_outputs(x) for x in (X[:row_count], X[:row_count][::-1]))
    for name, values in forward.items():
        np.testing.assert_array_equal(values, backward[name][::-1])


def test_predict_honors_steps_and_callbacks(model):
    indices = []
    callback = keras.callbacks.LambdaCallback(
        on_predict_batch_end=lambda batch, logs: indices.append(batch)
    )
    assert len(model.predict(X, batch_size=10, steps=3, callbacks=[callback])["f"]) == 30
    assert indices == [0, 1, 2]


def test_calibrate_defaults_to_the_training_cost(model):
    assert model.calibrate(NEW_X, NEW_Y).policy.point.d == 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((X,), "one label"), ((X, Y[:9]), "one label"), ((X, Y, [1]), "groups")],
)
def test_calibrate_refuses_labels_or_groups_of_another_length(model, arguments, message):
    with pytest.raises(RisanError, match=message):
        model.calibrate(*arguments)
