import keras
import numpy as np
import pytest
from keras import layers, ops
from support.keras_models import X, fit_model
from support.synthetic import make_backbone

from keras_risan.models.inference import copy_as_float32
from keras_risan.models.risan import RISAN
from keras_risan.models.selectivenet import SelectiveNet
from keras_risan.models.softmax import SoftmaxResponse
from keras_risan.utils.errors import RisanError


def build_head(units, activation=None):
    return keras.Sequential([layers.Dense(units, activation)])


@pytest.mark.parametrize(("model_class", "name"), [(RISAN, "rho_head"), (SelectiveNet, "g_head")])
def test_custom_heads_are_trained_saved_and_copied(model_class, name):
    inputs = keras.Input((16,))
    heads = {"trunk": keras.Model(inputs, layers.Dense(5, "tanh")(inputs)), name: build_head(1)}
    initial_kernel = heads["trunk"].get_weights()[0]
    model = fit_model(model_class(make_backbone(), custom_heads=heads), epochs=2)
    assert getattr(model, name) is heads[name]
    assert np.abs(heads["trunk"].get_weights()[0] - initial_kernel).max() > 0.01
    kernels = [v for v in model.get_output_variables() if v.name == "kernel"]
    assert len(kernels) == 3
    model.save("model.keras")
    expected = model.predict(X[:9])["margin"]
    for copy in (
        keras.saving.load_model("model.keras"),
        copy_as_float32(model),
        model.with_networks(),
    ):
        np.testing.assert_array_equal(copy.predict(X[:9])["margin"], expected)


@pytest.mark.parametrize(
    ("name", "message"), [("g_head", "Unknown head"), ("f_head", "1 output units")]
)
def test_custom_head_with_another_name_or_width_is_refused(name, message):
    with pytest.raises(RisanError, match=message):
        RISAN(make_backbone(), custom_heads={name: build_head(2)}).build((None, 2))


def test_objective_assigned_to_an_instance_is_the_training_loss():
    model = SoftmaxResponse(make_backbone())
    model.objective = lambda y, heads, weights, training: ops.mean((heads["logits"] - 3) ** 2)
    assert fit_model(model, epochs=3).predict(X)["logits"].mean() == pytest.approx(3, abs=0.2)


def test_mirror_averages_the_outputs_of_both_orientations():
    x = np.random.default_rng(0).normal(size=(3, 2, 4, 1))
    model = SoftmaxResponse(layers.Flatten(), mirror=True)
    actual = model.predict(x)["logits"]
    np.testing.assert_allclose(actual, model.head((x + x[:, :, ::-1]).reshape(3, 8) / 2), atol=1e-5)
