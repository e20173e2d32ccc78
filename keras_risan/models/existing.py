"""Abstention for a trained Keras classifier."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_risan.backend.keras_internals import find_layer_input
from keras_risan.backend.registration import register_serializable
from keras_risan.models.embedding import run_layers
from keras_risan.models.network import Heads, Shape
from keras_risan.models.softmax import SoftmaxResponse
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array, Tensor

_PROBABILITY_ACTIVATIONS = (keras.activations.softmax, keras.activations.sigmoid)
_PROBE_ROW_COUNT = 256


def _remove_output_activation(classifier: keras.Model) -> keras.Model | None:
    """Return a copy without the final softmax or sigmoid, which saturates into ties, if any."""
    last = classifier
    while isinstance(last, keras.Sequential | keras.Function):
        last = last.operations[-1] if isinstance(last, keras.Function) else last.layers[-1]
    is_softmax = isinstance(last, keras.layers.Softmax)
    has_activation = getattr(last, "activation", None) in _PROBABILITY_ACTIVATIONS
    if last is classifier or not (is_softmax or has_activation):
        return None

    def clone_layer(layer: keras.Layer) -> keras.Layer:
        if layer is not last:
            return layer
        if is_softmax:  # Unlike `Identity`, this accepts the `mask` that `Softmax` was called with.
            return keras.layers.Lambda(keras.activations.linear, name=layer.name)
        return type(layer).from_config(layer.get_config() | {"activation": "linear"})

    copy = keras.models.clone_model(classifier, clone_function=clone_layer, recursive=True)
    copy.set_weights(classifier.get_weights())
    return copy


def _run_with_penultimate_features(
    classifier: keras.Model, x: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return the outputs and, if the classifier has hidden layers, its last layer's input."""
    layers = getattr(classifier, "layers", [])
    weighted_layers = [layer for layer in layers if layer.weights]
    if len(weighted_layers) > 1 and isinstance(classifier, keras.Sequential):
        return run_layers(layers, x, [layers[layers.index(weighted_layers[-1]) - 1]])
    if len(weighted_layers) > 1 and isinstance(classifier, keras.Function):
        features = find_layer_input(classifier, weighted_layers[-1])
        extended = keras.Model(classifier.input, [classifier.outputs[0], features])
        outputs, features = extended(x, training=False)
        return outputs, [features]
    return classifier(x, training=False), []


@register_serializable
class ExistingClassifier(SoftmaxResponse):
    """Softmax response for a trained classifier. Create one with `from_classifier`.

    Args:
        backbone: The classifier.
        probabilities: Whether it outputs probabilities rather than logits.
        **kwargs: See `SoftmaxResponse`.
    """

    def __init__(self, backbone: keras.Layer, probabilities: bool = False, **kwargs: Any) -> None:
        super().__init__(backbone, **kwargs)
        self.remember(probabilities=probabilities)

    @classmethod
    def from_classifier(
        cls, classifier: keras.Model, x: Array, classes: Sequence[Any] | None = None
    ) -> Self:
        """Wrap `classifier` without changing its weights.

        Args:
            classifier: Outputs logits or probabilities, from one unit or from one per class.
            x: Sample inputs, from which the kind of output is detected.
            classes: The labels in the order of the outputs; by default 0, 1, ...

        Raises:
            RisanError: If the classifier does not match `x` or `classes`.
        """
        logit_model = _remove_output_activation(classifier)
        network = classifier if logit_model is None else logit_model
        try:
            outputs = network(x[:_PROBE_ROW_COUNT].astype("float32"), training=False)
        except ValueError as error:
            raise RisanError(
                f"The model does not take inputs of shape {x.shape[1:]}. Give it data in the form "
                "that it was trained on."
            ) from error
        if keras.tree.is_nested(outputs) or len(outputs.shape) != 2:
            shapes = [tuple(output.shape) for output in keras.tree.flatten(outputs)]
            raise RisanError(
                "The model must have one output, of shape (rows, classes) or (rows, 1). "
                f"Received shapes: {shapes}."
            )
        values = ops.convert_to_numpy(ops.cast(outputs, "float32"))
        values = values[np.isfinite(values).all(axis=1)]
        class_count = max(2, values.shape[1])
        if classes is not None and len(classes) != class_count:
            raise RisanError(
                f"The model has {class_count} classes and the data has {len(classes)}. Name all of "
                "them, in the order of the model's outputs, with `classes`."
            )
        sums_to_one = values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=0.02)
        is_in_unit_range = ((values >= 0) & (values <= 1)).all()
        probabilities = bool(logit_model is None and is_in_unit_range and sums_to_one)
        model = cls(network, probabilities, classes=classes or class_count)
        model.build((None, *x.shape[1:]))
        return model

    def _run_backbone(self, x: Tensor, training: bool) -> tuple[Tensor, list[Tensor]]:
        if training:
            return self.backbone(x, training=True), []
        return _run_with_penultimate_features(self.backbone, x)

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        pass

    def run_heads(self, features: Tensor, x: Tensor, training: bool) -> Heads:
        if features.shape[-1] == 1:
            negative = 1 - features if self.probabilities else ops.zeros_like(features)
            features = ops.concatenate([negative, features], axis=-1)
        return {"logits": ops.log(ops.maximum(features, 1e-30)) if self.probabilities else features}
