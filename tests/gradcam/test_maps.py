import keras
import numpy as np
import pytest
from keras import layers
from support.synthetic import make_patch_images

import keras_risan as kr
from keras_risan.gradcam.maps import grad_cam, views
from keras_risan.models.backbones import mlp

FIRST_OUTPUT = [lambda outputs: outputs[:, 0]]


def make_one_unit_model(activation=None):
    """Return a nested model whose logit is the mean pixel."""
    convolution = layers.Conv2D(2, 1, activation="relu", use_bias=False, name="pick")
    head = layers.Dense(1, activation, use_bias=False)
    stack = [keras.Sequential([convolution]), layers.GlobalAveragePooling2D(), head]
    model = keras.Sequential([keras.Input((8, 8, 1)), *stack])
    convolution.set_weights([np.array([[[[1.0, -1]]]])])
    head.set_weights([np.array([[1.0], [-1]])])
    return model


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def test_grad_cam_equals_its_formula():
    x = make_noise(3, 8, 8, 1)
    actual = grad_cam(make_one_unit_model(), x, FIRST_OUTPUT)[:, 0]
    np.testing.assert_allclose(actual, np.maximum(x[..., 0], 0) / 64, atol=1e-7)


def make_two_block_model():
    keras.utils.set_random_seed(0)
    stack = [layers.Conv2D(4, 3, 2, "same", activation="relu", name=name) for name in "abc"]
    return keras.Sequential([keras.Input((16, 16, 1)), *stack, layers.Flatten(), layers.Dense(1)])


def test_default_layer_is_the_last_convolution():
    model, x = make_two_block_model(), make_noise(4, 16, 16, 1)
    actual = grad_cam(model, x, FIRST_OUTPUT)
    np.testing.assert_array_equal(actual, grad_cam(model, x, FIRST_OUTPUT, "c"))
    assert not np.allclose(actual, grad_cam(model, x, FIRST_OUTPUT, "b"))


def test_guided_map_keeps_the_peak_value_of_grad_cam():
    model, x = make_two_block_model(), make_noise(4, 16, 16, 1)
    plain, guided = (grad_cam(model, x, FIRST_OUTPUT, map=map) for map in ("grad-cam", "guided"))
    np.testing.assert_allclose(guided.max(axis=(2, 3)), plain.max(axis=(2, 3)), rtol=1e-5)
    assert not np.allclose(guided, plain)


def test_patch_tokens_of_a_transformer_form_a_grid():
    images = keras.Input((4, 4, 1))
    patches = layers.Reshape((16, 1))(images)
    tokens = layers.Concatenate(axis=1)([patches[:, :1] * 0, patches])
    model = keras.Model(images, layers.GlobalAveragePooling1D()(layers.Identity(name="t")(tokens)))
    x = make_noise(1, 4, 4, 1)
    actual = grad_cam(model, x, FIRST_OUTPUT, "t")[:, 0]
    np.testing.assert_allclose(actual, np.maximum(x[..., 0], 0) / 17, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"), [({"layer": "pik"}, "mean 'pick'"), ({"map": "guide"}, "mean 'guided'")]
)
def test_unknown_name_gets_a_suggestion(options, message):
    with pytest.raises(kr.RisanError, match=message):
        grad_cam(make_one_unit_model(), make_noise(1, 8, 8, 1), FIRST_OUTPUT, **options)


def test_model_without_a_spatial_layer_is_rejected():
    model = keras.Sequential([keras.Input((2, 2, 1)), layers.Flatten(), layers.Dense(1)])
    with pytest.raises(kr.RisanError, match="spatial output"):
        grad_cam(model, make_noise(1, 2, 2, 1), FIRST_OUTPUT)


def test_saturated_sigmoid_has_maps_for_both_classes_after_reloading():
    x = np.zeros((2, 8, 8, 1), "float32")
    x[0, 1, 2], x[0, 5, 6] = 9e4, -3e4
    kr.ExistingClassifier.from_classifier(make_one_unit_model("sigmoid"), x).save("m.keras")
    maps = kr.explain(keras.saving.load_model("m.keras"), x, layer="pick")
    assert np.argwhere(maps["1"][0]).tolist() == [[1, 2]]
    assert np.argwhere(maps["0"][0]).tolist() == [[5, 6]]
    assert not any(values[1].any() for values in maps.values())


def test_nested_functional_backbone_with_a_dot_in_its_name():
    keras.utils.set_random_seed(0)
    images = keras.Input((32, 32, 3))
    hidden = layers.Conv2D(4, 3, 4, activation="relu")(images)
    residual = layers.ReLU()(hidden + layers.Conv2D(4, 1)(hidden))
    model = kr.RISAN(keras.Sequential([keras.Model(images, residual, name="net_0.35")]))
    x = make_patch_images(2)[0]
    model.predict(x)
    maps = kr.explain(model, x)
    assert maps["abstain"].shape == (2, 32, 32)
    assert max(maps["0"].max(), maps["1"].max()) == 1


@pytest.mark.parametrize("method", ["RISAN", "SelectiveNet", "DAC"])
def test_views_share_the_models_outputs(method):
    model, x = getattr(kr, method)(layers.Conv2D(4, 3, activation="relu")), make_noise(4, 8, 8, 1)
    model.predict(x)
    heads, (prediction, rejection) = model(x), views(model)
    np.testing.assert_allclose(prediction(x), heads["logits"], atol=1e-5)
    expected = heads["rho"] if method == "RISAN" else -heads["margin"]
    np.testing.assert_allclose(rejection(x), expected, atol=1e-5)
    assert kr.explain(model, x)["abstain"].shape == (4, 8, 8)


def test_member_axis_of_an_ensemble_is_not_taken_for_patch_tokens():
    keras.utils.set_random_seed(0)
    frozen = keras.Sequential(make_one_unit_model().layers[:2])
    model = kr.RISAN(mlp((4,), members=10), members=10, preprocessing=frozen)
    x = make_noise(2, 8, 8, 1)
    model.predict(x)
    actual, expected = kr.explain(model, x)["1"], kr.explain(model, x, layer="pick")["1"]
    assert expected.any()
    np.testing.assert_array_equal(actual, expected)
