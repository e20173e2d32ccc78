"""The private Keras attributes that the models rely on."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import keras

from keras_risan.utils.types import Tensor


def set_metric_direction(metric: keras.Metric, direction: Literal["up", "down"]) -> None:
    """Declare the direction of improvement, which callbacks read when `mode="auto"`."""
    metric._direction = direction


def iterate_compiled_metrics(
    model: keras.Model, y: Tensor, y_pred: Tensor
) -> Iterator[tuple[keras.Metric, bool]]:
    """Yield each metric passed to `compile`, and whether it is one of the `weighted_metrics`."""
    container = model._compile_metrics
    if not container.built:
        container.build(y, y_pred)
    for groups, is_weighted in (
        (container._flat_metrics, False),
        (container._flat_weighted_metrics, True),
    ):
        for group in filter(None, groups):
            yield from ((metric, is_weighted) for metric in group.metrics)


def get_metric_implementation(metric: keras.Metric) -> Any:
    """Return the function that `metric` wraps if it is a generic wrapper, else its class."""
    return metric._fn if type(metric) is keras.metrics.MeanMetricWrapper else type(metric)


def is_validation_call(evaluate_arguments: Mapping[str, Any]) -> bool:
    """Return whether `evaluate` was called by `fit`, on its cached validation data."""
    return bool(evaluate_arguments.get("_use_cached_eval_dataset"))


def replace_variable(layer: keras.Layer, attribute: str, variable: keras.Variable) -> None:
    """Replace a variable of a built layer with one of another shape."""
    layer._untrack_variable(getattr(layer, attribute))
    layer._tracker.unlock()
    setattr(layer, attribute, variable)
    layer._lock_state()


def find_layer_input(model: keras.Function, layer: keras.Layer) -> Tensor:
    """Return the symbolic input of `layer` in `model`; `layer.input` may be another model's."""
    nodes = (
        node for depth in sorted(model._nodes_by_depth) for node in model._nodes_by_depth[depth]
    )
    return next(node for node in nodes if node.operation is layer).input_tensors[0]
