"""A pipeline as a TensorFlow module, with a traced function per signature."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from keras_risan.export.endpoints import JSON_ENDPOINT, Endpoint
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.selection.policy import Decisions
from keras_risan.selection.scores import REASONS, Scores
from keras_risan.utils.types import Tensor

TOP_K = 5


def _format_outputs(decisions: Decisions, classes: Sequence[Any] | None) -> dict[str, Tensor]:
    outputs = {
        "abstain": decisions.abstain,
        "confidence": decisions.confidence,
        "reason": tf.gather(REASONS, decisions.reason),
    }
    if classes is None:
        prediction = tf.where(decisions.abstain, np.nan, decisions.guess)
        return outputs | {"prediction": prediction, "best_guess": decisions.guess}
    labels = tf.constant([str(label) for label in classes])
    guess = tf.gather(labels, decisions.guess)
    top = tf.math.top_k(decisions.probabilities, min(TOP_K, len(classes)))
    return outputs | {
        "prediction": tf.where(decisions.abstain, "", guess),
        "best_guess": guess,
        "probabilities": decisions.probabilities,
        "top_classes": tf.gather(labels, top.indices),
        "top_probabilities": top.values,
    }


def _remove_nan(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a regression's `prediction` as a string, which is empty on abstention."""
    if outputs["prediction"].dtype == tf.string:
        return outputs
    text = tf.strings.as_string(outputs["best_guess"], precision=9, shortest=True)
    return outputs | {"prediction": tf.where(outputs["abstain"], "", text)}


def find_resources(layers: Sequence[Any]) -> list[Any]:
    """Return the lookup tables and asset files of `layers`, which need initialization on load."""
    resource_types = (tf.saved_model.experimental.TrackableResource, tf.saved_model.Asset)
    nodes = [node for layer in layers for node in tf.train.TrackableView(layer).descendants()]
    return [node for node in nodes if isinstance(node, resource_types)]


def build_module(
    pipeline: SelectivePipeline,
    compute_scores: Callable[[Tensor], Scores],
    layers: Sequence[Any],
    endpoints: Mapping[str, Endpoint],
) -> tuple[Any, dict[str, Any]]:
    """Return a module with an attribute per endpoint, and the concrete function of each."""

    @tf.function(autograph=False)
    def decide(x: Any) -> dict[str, Tensor]:
        scores = compute_scores(x)
        if pipeline.schema is not None:
            scores = pipeline.apply_guards(x, scores, ops)
        return _format_outputs(pipeline.policy.decide(scores, ops), pipeline.classes)

    def build_function(name: str, endpoint: Endpoint) -> Any:
        def serve(*inputs: Tensor) -> dict[str, Tensor]:
            x = endpoint.encode(*inputs)
            if pipeline.schema is not None:  # One static shape gives one trace of `decide`.
                x = tf.ensure_shape(x, (None, *pipeline.schema.shape))
            outputs: dict[str, Tensor] = decide(x)
            return _remove_nan(outputs) if name == JSON_ENDPOINT else outputs

        return tf.function(serve, input_signature=endpoint.specs, autograph=False)

    module = tf.Module()
    signatures = {}
    for name, endpoint in endpoints.items():
        signatures[name] = build_function(name, endpoint).get_concrete_function()
        setattr(module, name, signatures[name])  # Saving would trace a `tf.function` again.
    # Tracking the layers instead would store each weight twice.
    module.weights = list(signatures[JSON_ENDPOINT].variables)
    module.resources = find_resources(layers)
    return module, signatures
