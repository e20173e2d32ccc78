"""The stacked ensemble's forward pass as a TensorFlow graph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_risan.backend.graph_ops import GraphOps
from keras_risan.predictors.tabular.ensemble import StackedEnsemble
from keras_risan.selection.scores import Scores
from keras_risan.utils.types import Tensor

_BLOCK_ROWS, _LARGE_BLOCK_ROWS = 512, 2048
_MAX_NARROW_WIDTH = 128
_PARALLEL_BLOCKS = 8


def build_export_function(
    ensemble: StackedEnsemble,
) -> tuple[Callable[[Tensor], Scores], list[Any]]:
    """Return the function from a batch to scores, and the Keras layers that the members use.

    The function loops over blocks of rows, which bounds the intermediate tensors of any request.
    """
    layers = [layer for member in ensemble.members for layer in member.get_tracked_layers()]
    forward = tf.function(lambda block: ensemble.forward(block, GraphOps()), autograph=False)

    def compute_scores(x: Tensor) -> Scores:
        row_count, width = tf.shape(x)[0], x.shape[1]
        # Large blocks amortize each operation's overhead, but an encoder's activations are large.
        max_size = _LARGE_BLOCK_ROWS if width <= _MAX_NARROW_WIDTH and not layers else _BLOCK_ROWS
        block_count = tf.maximum(-(-row_count // max_size), 1)
        size = tf.maximum(-(-row_count // block_count), 1)
        padded = tf.pad(tf.cast(x, tf.float32), [[0, block_count * size - row_count], [0, 0]])
        function = forward.get_concrete_function(tf.TensorSpec((None, width)))
        specs = {name: tf.TensorSpec(y.shape) for name, y in function.structured_outputs.items()}
        blocks = tf.reshape(padded, (-1, size, width))
        outputs = tf.map_fn(
            function, blocks, fn_output_signature=specs, parallel_iterations=_PARALLEL_BLOCKS
        )
        return Scores.from_outputs(
            {
                name: tf.reshape(outputs[name], (-1, *spec.shape[1:]))[:row_count]
                for name, spec in specs.items()
            }
        )

    return compute_scores, layers
