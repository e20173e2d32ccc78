import keras
import numpy as np
import pytest
from keras import layers
from support.keras_models import NEW_POSTERIOR, NEW_X, X, Y, fit_model
from support.synthetic import make_backbone

from keras_risan.losses import double_sigmoid
from keras_risan.models.backbones import mlp
from keras_risan.models.inference import list_layers
from keras_risan.models.risan import RISAN
from keras_risan.utils.errors import RisanError

CONSTANT_BAND = {"band": "constant", "auxiliary": False, "joint": True}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"auxiliary": False},
        {"auxiliary": False, "band": "constant"},
        {**CONSTANT_BAND, "gamma": 2.0},
    ],
    ids=["fig2b", "fig2a", "fig1", "fig1 joint"],
)
def test_native_rule_approaches_the_bayes_risk(options):
    model = fit_model(RISAN(make_backbone(), d=0.2, **options), epochs=12, batch_size=64)
    outputs = model.predict(NEW_X)
    assert (outputs["abstain"] == (np.abs(outputs["f"]) <= outputs["rho"])).all()
    errors = np.where(outputs["best_guess"] == 1, 1 - NEW_POSTERIOR, NEW_POSTERIOR)
    bayes_risk = np.minimum(0.2, np.minimum(NEW_POSTERIOR, 1 - NEW_POSTERIOR)).mean()
    assert np.where(outputs["abstain"], 0.2, errors).mean() < bayes_risk + 0.01


def test_joint_instance_band_beats_both_rejecting_and_answering_everything():
    outputs = fit_model(RISAN(make_backbone(), d=0.2, joint=True, gamma=2.0), epochs=12).predict(
        NEW_X
    )
    errors = np.where(outputs["best_guess"] == 1, 1 - NEW_POSTERIOR, NEW_POSTERIOR)
    assert np.where(outputs["abstain"], 0.2, errors).mean() < min(0.2, errors.mean()) - 0.02


def test_joint_loss_equals_the_published_formula():
    model = RISAN(make_backbone(), d=0.2, gamma=2.0, alpha=0.7, joint=True)
    model.compile()
    outputs, signs = model.predict(X[:8]), 2 * Y[:8] - 1
    surrogate = np.asarray(
        double_sigmoid((signs * outputs["f"]).astype("float32"), outputs["rho"], 0.2, 2.0)
    )
    auxiliary = keras.losses.sparse_categorical_crossentropy(Y[:8], outputs["auxiliary"], True)
    loss = model.evaluate(X[:8], Y[:8], verbose=0, return_dict=True)["loss"]
    assert loss == pytest.approx(0.7 * surrogate.mean() + 0.3 * np.mean(auxiliary), rel=1e-5)
    actual = model.compute_double_sigmoid_loss(Y[:8], model.compute_outputs(X[:8]))
    np.testing.assert_allclose(actual, surrogate, rtol=1e-5)


def test_joint_rho_is_a_glorot_unit_with_a_relu_and_no_offset():
    model = RISAN(make_backbone(), joint=True)
    rho = model.predict(X)["rho"]
    kernel, bias = model.rho_head.get_weights()
    assert 0.3 < np.abs(kernel).max() <= (6 / 17) ** 0.5
    assert not bias.any()
    np.testing.assert_allclose(rho, np.maximum(model.backbone(X) @ kernel, 0)[:, 0], atol=1e-5)


@pytest.mark.parametrize("widths", [(), (2,), (64, 64)])
def test_constant_band_starts_positive_and_equal_for_all_rows(widths):
    keras.utils.set_random_seed(0)
    options = {"members": 100, "rejection_hidden": widths, "head_dropout": 0.5, **CONSTANT_BAND}
    model = RISAN(mlp((4,), members=100), **options)
    rho = np.asarray(model(np.repeat(X[:3, None], 100, axis=1), training=True)["rho"])
    assert (rho > 0).all()
    assert (rho == rho[0]).all()
    assert not any(isinstance(layer, layers.BatchNormalization) for layer in list_layers(model))


def test_constant_band_of_each_member_follows_its_own_cost():
    keras.utils.set_random_seed(0)
    options = {"d": [[0.05], [0.25], [0.45]], "rejection_hidden": (16,), **CONSTANT_BAND}
    model = RISAN(mlp((8,), members=3), members=3, classes=2, **options)
    x = np.repeat(X[:, None], 3, axis=1)
    model.compile(keras.optimizers.Adam(0.01))
    keras.Model.fit(model, x, np.repeat(Y[:, None], 3, axis=1), 128, 6, verbose=0)
    rejection_rates = (model.compute_outputs(x)["margin"][..., 0] <= 0).mean(axis=0)
    assert (np.diff(rejection_rates) < -0.1).all()


@pytest.mark.parametrize(
    ("classes", "labels", "expected"),
    [
        (None, "aaab", [-2 * np.log(2)]),
        (["b", "a"], "aaab", [2 * np.log(2)]),
        (["a", "b"], [0, 1, 1, 1], [2 * np.log(2)]),
        (["a", "b", "c"], "aaab", [4 * np.log(2), 0, -4 * np.log(2)]),
    ],
)
def test_prior_gain_sets_the_initial_bias_from_the_smoothed_counts(classes, labels, expected):
    model = RISAN(make_backbone(), classes=classes, prior_gain=2.0)
    model.fit_targets(np.array(list(labels)))
    model.build((None, 2))
    np.testing.assert_allclose(model.f_head.get_weights()[-1], expected, atol=1e-6)


def test_separate_rejection_backbone_alone_determines_rho():
    model = RISAN(make_backbone(), joint=True, rejection_backbone=make_backbone())
    before = model.predict(X[:50])
    model.backbone.set_weights([2 * weight for weight in model.backbone.get_weights()])
    after = model.predict(X[:50])
    np.testing.assert_array_equal(after["rho"], before["rho"])
    np.testing.assert_allclose(after["f"], 2 * before["f"], rtol=1e-5)


def test_heads_take_their_batch_norm_momentum_and_list_their_output_layers():
    model = RISAN(make_backbone(), hidden=(4,), rejection_hidden=(3,), batch_norm_momentum=0.99)
    model.build((None, 2))
    norms = [layer for layer in list_layers(model) if isinstance(layer, layers.BatchNormalization)]
    assert [norm.momentum for norm in norms] == [0.99, 0.99]
    shapes = [tuple(v.shape) for v in model.get_output_variables() if v.name == "kernel"]
    assert shapes == [(4, 1), (4, 2), (3, 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"band": "fixed"}, "band"),
        ({"d": 0}, "`d`"),
        ({"gamma": 0}, "`gamma`"),
        ({"band": "scalar", "joint": True}, "`rho_offset`"),
    ],
)
def test_invalid_arguments_are_named(options, message):
    with pytest.raises(RisanError, match=message):
        RISAN(make_backbone(), **options)
