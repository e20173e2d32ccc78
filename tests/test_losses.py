import math

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from support.synthetic import make_logistic_data

import keras_risan as kr
from keras_risan import losses


def compute_value(function, *arrays, **options):
    tensors = [ops.convert_to_tensor(np.asarray(a, "float32")) for a in arrays]
    return ops.convert_to_numpy(function(*tensors, **options))


def test_double_sigmoid_matches_hand_values():
    # s(0) = 1/2, s(ln 3) = 1/4, s(ln 9) = 1/10.
    ln3 = math.log(3)
    loss = compute_value(losses.double_sigmoid, [0, ln3, -ln3], ln3, d=0.2)
    np.testing.assert_allclose(loss, [0.4 * 0.75 + 1.6 * 0.25, 0.2 + 0.16, 0.36 + 0.8], rtol=1e-6)
    assert compute_value(
        losses.double_sigmoid, ln3 / 2, ln3 / 2, d=0.2, gamma=2.0
    ) == pytest.approx(0.36)


def test_double_sigmoid_is_stable_for_any_logit():
    loss = compute_value(losses.double_sigmoid, [-1e30, -1e4, 1e4, 1e30], 1.0, d=0.1)
    np.testing.assert_allclose(loss, [2, 2, 0, 0], atol=1e-6)


def compute_gradients(z, rho):
    if keras.config.backend() == "jax":
        import jax

        return jax.grad(lambda a, b: losses.double_sigmoid(a, b, 0.2, 1.5).sum(), (0, 1))(z, rho)
    import tensorflow as tf

    variables = [tf.Variable(z), tf.Variable(rho)]
    with tf.GradientTape() as tape:
        loss = losses.double_sigmoid(*variables, 0.2, 1.5)
    return tape.gradient(loss, variables)


def test_gradients_match_finite_differences_of_the_formula():
    def compute_formula(z, rho):
        return 0.4 / (1 + np.exp(1.5 * (z - rho))) + 1.6 / (1 + np.exp(1.5 * (z + rho)))

    z, rho, step = np.array([-200, -2, 0, 0.7, 3, 200.0]), np.full(6, 0.8), 1e-6
    z_gradient, rho_gradient = compute_gradients(z.astype("float32"), rho.astype("float32"))
    np.testing.assert_allclose(
        z_gradient, (compute_formula(z + step, rho) - compute_formula(z, rho)) / step, atol=1e-5
    )
    np.testing.assert_allclose(
        rho_gradient, (compute_formula(z, rho + step) - compute_formula(z, rho)) / step, atol=1e-5
    )


@given(st.floats(-50, 50), st.floats(0, 20), st.floats(0.01, 0.5))
def test_double_sigmoid_lies_between_the_0_d_1_loss_and_two(z, rho, d):
    true_loss = 1 if z < -rho else d if abs(z) <= rho else 0
    assert true_loss - 1e-5 <= compute_value(losses.double_sigmoid, z, rho, d=d) <= 2 + 1e-5


@given(st.floats(-20, 20), st.floats(0, 5), st.integers(0, 1))
def test_multiclass_loss_equals_the_binary_one_and_is_symmetric(f, rho, label):
    loss = kr.DoubleSigmoidLoss(0.2)
    binary = compute_value(loss, [label], [[f, rho]])
    assert compute_value(loss, [label], [[3 - f, 3 + f, rho]]) == pytest.approx(binary, abs=1e-5)
    assert compute_value(loss, [1 - label], [[-f, rho]]) == pytest.approx(binary, abs=1e-5)
    assert compute_value(loss, [2 * label - 1], [[f, rho]]) == binary


def test_selective_loss_divides_by_coverage():
    # Coverage is 1/2; the risk is (1 + 1 + 1.5 + 0) / 4 / (1/2); the shortfall is 0.3.
    loss = compute_value(losses.selective_loss, [1, 2, 3, 4], [1, 0.5, 0.5, 0], coverage=0.8)
    assert loss == pytest.approx(1.75 + 32 * 0.09)
    assert (
        compute_value(losses.selective_loss, [1, 2, 3, 4], [1, 0.5, 0.5, 0], coverage=0.4) == 1.75
    )


def test_abstaining_loss_matches_hand_values_and_is_stable():
    loss = compute_value(losses.abstaining_loss, [2, 2], [math.log(3), -500], 0.5)
    np.testing.assert_allclose(loss, [1.5 - 0.5 * math.log(0.75), 250], rtol=1e-6)


def test_loss_and_metrics_train_and_reload_in_a_custom_model():
    x, y, _ = make_logistic_data(500)
    keras.utils.set_random_seed(0)
    inputs = keras.Input((2,))
    heads = [keras.layers.Dense(1)(inputs), keras.layers.Dense(1, "softplus")(inputs)]
    model = keras.Model(inputs, keras.layers.Concatenate()(heads))
    metrics = [kr.Coverage(), kr.SelectiveRisk(), kr.CostRisk(0.3)]
    model.compile(keras.optimizers.Adam(0.1), kr.DoubleSigmoidLoss(0.3, 2.0), metrics=metrics)
    model.fit(x, y, epochs=10, verbose=0)
    model.save("custom.keras")
    logs = keras.saving.load_model("custom.keras").evaluate(x, y, verbose=0, return_dict=True)
    f, rho = model.predict(x, verbose=0).T
    errors, abstain = (f > 0) != y, np.abs(f) <= rho
    assert logs["cost_risk"] == pytest.approx(kr.metrics.cost_risk(errors, abstain, 0.3))
    assert logs["selective_risk"] == pytest.approx(kr.metrics.selective_risk(errors, abstain))
    assert logs["coverage"] == pytest.approx(1 - abstain.mean())
    assert logs["cost_risk"] < 0.25


def test_invalid_arguments_are_named():
    with pytest.raises(ValueError, match="columns"):
        compute_value(kr.DoubleSigmoidLoss(), [1], [[0.5]])
    with pytest.raises(ValueError, match=r"at most 0\.5"):
        compute_value(kr.DoubleSigmoidLoss(0.7), [1], [[0.5, 0.5]])
    assert np.isnan(compute_value(kr.DoubleSigmoidLoss(), [2], [[0.5, 0.5]]))


def test_gambler_and_self_adaptive_losses_are_stable_when_the_model_always_abstains():
    labels, logits = ops.array([0]), ops.array([[0.0, 0.0, 500.0]])
    assert float(losses.gambler_loss(labels, logits, 2.0)[0]) == pytest.approx(math.log(2))
    assert float(losses.self_adaptive_loss(labels, logits, 0.5)[0]) == pytest.approx(250)


def test_label_smoothing_matches_keras():
    logits, labels = np.array([[1.0, -2.0, 0.5]], "float32"), np.array([2])
    expected = keras.losses.categorical_crossentropy(np.eye(3)[labels], logits, True, 0.3)
    np.testing.assert_allclose(losses.cross_entropy(labels, logits, 0.3), expected, rtol=1e-5)
