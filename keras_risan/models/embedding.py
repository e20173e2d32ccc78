"""The embedding on which the out-of-distribution guard measures distances.

The last layer of a network trained from scratch collapses onto the classes, so the embedding
concatenates the outputs of every block. A block's last layer is identified by its name, which
survives serialization and batch-norm folding.
"""

from collections.abc import Sequence

import keras
from keras import ops

from keras_risan.utils.types import Tensor

_BLOCK_OUTPUT_SUFFIX = "_block_output"


def format_block_output_name(block: object) -> str:
    """Return the layer name that adds a layer of a `Sequential` to the embedding."""
    return f"{block}{_BLOCK_OUTPUT_SUFFIX}"


def is_block_output(layer: keras.Layer) -> bool:
    return bool(layer.name.endswith(_BLOCK_OUTPUT_SUFFIX))


def run_layers(
    layers: Sequence[keras.Layer], x: Tensor, tapped_layers: Sequence[keras.Layer]
) -> tuple[Tensor, list[Tensor]]:
    """Apply `layers` in inference mode; return the result and the outputs of `tapped_layers`."""
    tapped_outputs = []
    for layer in layers:
        x = layer(x, training=False)
        if layer in tapped_layers:
            tapped_outputs.append(x)
    return x, tapped_outputs


def run_blocks(network: keras.Layer, x: Tensor, training: bool) -> tuple[Tensor, list[Tensor]]:
    """Return the output of `network` and, outside training, the outputs of its blocks."""
    layers = network.layers if isinstance(network, keras.Sequential) and not training else []
    if block_outputs := list(filter(is_block_output, layers)):
        return run_layers(layers, x, block_outputs)
    return network(x, training=training), []


def pool_features(features: Tensor) -> Tensor:
    """Return float32 `features`, averaged over every axis between the first and the last."""
    features = ops.cast(features, "float32")
    axes = tuple(range(1, len(features.shape) - 1))
    return ops.mean(features, axis=axes) if axes else features


def compute_embedding(block_outputs: Sequence[Tensor]) -> Tensor:
    """Return the concatenation of the pooled `block_outputs`, each scaled to unit length."""
    vectors = map(pool_features, block_outputs)
    return ops.concatenate(
        [v * ops.rsqrt(ops.sum(ops.square(v), axis=-1, keepdims=True) + 1e-12) for v in vectors],
        axis=-1,
    )
