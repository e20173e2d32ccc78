import keras
import numpy as np
import pytest
from keras import layers

from keras_risan.backend.optimizers import L2SGD, FusedAdam

X = np.random.default_rng(0).normal(size=(16, 4, 4, 1)).astype("float32")


def build_network(convolution_l2=0.0, hidden_l2=0.0):
    keras.utils.set_random_seed(0)
    convolution = layers.Conv2D(2, 3, kernel_regularizer=keras.regularizers.L2(convolution_l2))
    hidden = layers.Dense(3, "tanh", kernel_regularizer=keras.regularizers.L2(hidden_l2))
    return keras.Sequential(
        [keras.Input((4, 4, 1)), convolution, layers.Flatten(), hidden, layers.Dense(1)]
    )


def fit_weights(model, optimizer, x=X):
    model.compile(optimizer, "mse")
    model.fit(x, X[:, 0, 0], batch_size=4, shuffle=False, verbose=0)
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def test_l2_sgd_equals_regularizers_with_inverse_time_decay_and_an_excluded_output_layer():
    schedule = keras.optimizers.schedules.InverseTimeDecay(0.05, 1, 0.5)
    expected = fit_weights(build_network(0.1, 0.01), keras.optimizers.SGD(schedule, 0.9, True))
    model, optimizer = build_network(), L2SGD(0.05, 0.1, 0.01, decay=0.5)
    optimizer.exclude_from_weight_decay(var_list=model.layers[-1].weights)
    np.testing.assert_allclose(fit_weights(model, optimizer), expected, atol=1e-6)


def test_fused_adam_equals_keras_adamw():
    expected = fit_weights(build_network(), keras.optimizers.AdamW(0.05, 0.3))
    actual = fit_weights(build_network(), FusedAdam(0.05, weight_decay=0.3))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("fused", "plain"),
    [
        (lambda: FusedAdam(0.05), lambda: keras.optimizers.Adam(0.05)),
        (lambda: L2SGD(0.05, 0, 0), lambda: keras.optimizers.SGD(0.05, 0.9, True)),
    ],
)
def test_sparse_gradients_are_supported(fused, plain):
    def fit_embedding(optimizer):
        keras.utils.set_random_seed(0)
        return fit_weights(keras.Sequential([layers.Embedding(5, 1)]), optimizer, np.arange(16) % 5)

    np.testing.assert_allclose(fit_embedding(fused()), fit_embedding(plain()), atol=1e-6)


def test_momentum_accessor_returns_the_first_moment():
    variable, optimizer = keras.Variable([1.0]), FusedAdam(beta_1=0.75)
    optimizer.apply([keras.ops.array([2.0])], [variable])
    assert optimizer.get_momentum(variable).numpy() == pytest.approx([0.5])


def test_l2_sgd_config_round_trips():
    optimizer = keras.optimizers.deserialize(keras.optimizers.serialize(L2SGD(0.1, 0.2, 0.3, 0.4)))
    assert (optimizer.convolution_l2, optimizer.dense_l2, optimizer.decay) == (0.2, 0.3, 0.4)
