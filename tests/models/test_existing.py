import keras
import numpy as np
import pytest
from keras import layers
from support.keras_models import X

from keras_risan.models.existing import ExistingClassifier
from keras_risan.utils.errors import RisanError


def build_classifier(*output_layers, functional=False):
    keras.utils.set_random_seed(0)
    stack = [layers.Dense(5, "tanh"), *output_layers]
    if not functional:
        return keras.Sequential([keras.Input((2,)), *stack])
    x = inputs = keras.Input((2,))
    for layer in stack:
        x = layer(x)
    return keras.Model(inputs, x)


@pytest.mark.parametrize("functional", [False, True], ids=["sequential", "functional"])
@pytest.mark.parametrize(
    "build_outputs",
    [
        lambda: [layers.Dense(3, "softmax")],
        lambda: [layers.Dense(3), layers.Softmax()],
        lambda: [layers.Dense(1, "sigmoid")],
        lambda: [layers.Dense(1, "sigmoid"), layers.Identity()],
    ],
    ids=["softmax", "Softmax layer", "sigmoid", "detected probabilities"],
)
def test_probabilities_and_embedding_are_the_classifiers(build_outputs, functional):
    classifier = build_classifier(*build_outputs(), functional=functional)
    model = ExistingClassifier.from_classifier(classifier, X)
    outputs = model.compute_outputs(X[:20])
    expected = np.asarray(classifier(X[:20]))
    actual = np.asarray(keras.ops.softmax(outputs["logits"]))[:, -expected.shape[1] :]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    kernel, bias = classifier.get_weights()[:2]
    features = np.tanh(X[:20] @ kernel + bias)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    np.testing.assert_allclose(outputs["embedding"], features, atol=1e-5)


def test_classifier_that_ends_in_a_softmax_layer_reloads_in_safe_mode():
    classifier = build_classifier(layers.Dense(3), layers.Softmax(), functional=True)
    ExistingClassifier.from_classifier(classifier, X).save("model.keras")
    actual = keras.saving.load_model("model.keras").predict(X[:9])["probabilities"]
    np.testing.assert_allclose(actual, classifier(X[:9]), atol=1e-5)


def test_saturated_softmax_does_not_produce_ties():
    classifier = build_classifier(layers.Dense(2, "softmax"))
    classifier.layers[-1].kernel.assign(1e4 * classifier.layers[-1].kernel)
    margin = ExistingClassifier.from_classifier(classifier, X).predict(X[:50])["margin"]
    assert len(np.unique(margin)) == 50


@pytest.mark.parametrize(
    ("output_layer", "x", "classes", "message"),
    [
        (lambda: layers.Dense(3), np.zeros((4, 7)), None, "inputs of shape"),
        (lambda: layers.Dense(3), X, ["a", "b"], "3 classes and the data has 2"),
        (lambda: layers.RepeatVector(2), X, None, "one output"),
    ],
)
def test_mismatched_classifier_is_refused(output_layer, x, classes, message):
    with pytest.raises(RisanError, match=message):
        ExistingClassifier.from_classifier(build_classifier(output_layer()), x, classes)
