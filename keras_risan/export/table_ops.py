"""`InputSchema.encode` for named columns, as a TensorFlow graph."""

import keyword
import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_risan.export import column_ops
from keras_risan.inputs.schema import Column, InputSchema
from keras_risan.utils.types import Tensor


def make_identifiers(column_names: Sequence[str]) -> list[str]:
    """Return each column's name in a signature, where it must be a distinct Python identifier."""
    names: dict[str, str] = {}
    for position, column_name in enumerate(column_names, 1):
        name = re.sub(r"[^A-Za-z0-9_]+", "_", column_name).strip("_")
        name = name if name[:1].isalpha() else f"column_{name or position}"
        if keyword.iskeyword(name) or name == "self":  # Inputs are passed as keyword arguments.
            name += "_"
        while name.lower() in names:
            name += f"_{position}"
        names[name.lower()] = name
    return list(names.values())


def _build_type_encoder(columns: Sequence[Column]) -> Callable[[Tensor], Tensor]:
    # As a function, its vocabularies are stored once however many signatures call it.
    @tf.function(autograph=False)
    def encode_columns(cells: Tensor) -> Tensor:
        encoded = columns[0].encode_tensors(column_ops, columns, cells)
        return tf.ensure_shape(tf.cast(encoded, tf.float32), (None, sum(c.width for c in columns)))

    return encode_columns  # type: ignore[no-any-return]


def group_columns(schema: InputSchema) -> dict[str, list[int]]:
    """Return the indices of the feature columns of each type."""
    groups: dict[str, list[int]] = {}
    for index, column in enumerate(schema.features):
        groups.setdefault(column.kind, []).append(index)
    return groups


def build_matrix_encoder(schema: InputSchema) -> Callable[..., Tensor]:
    """Return the function from the cells of each of `group_columns` to the encoded matrix."""
    groups = group_columns(schema).values()
    encoders = [_build_type_encoder([schema.features[i] for i in group]) for group in groups]
    slots = np.arange(schema.shape[0])
    grouped_slots = [slots[schema.feature_slices[i]] for group in groups for i in group]
    order = np.argsort(np.concatenate(grouped_slots))

    def encode_matrices(*matrices: Tensor) -> Tensor:
        x = tf.concat([encode(cells) for encode, cells in zip(encoders, matrices, strict=True)], 1)
        return x if np.array_equal(order, slots) else tf.gather(x, order, axis=1)

    return encode_matrices


def build_table_encoder(schema: InputSchema) -> Callable[..., Tensor]:
    """Return the function from one (rows,) tensor per feature column to the encoded matrix."""
    groups, encode = group_columns(schema).values(), build_matrix_encoder(schema)
    return lambda *tensors: encode(
        *(tf.stack([tensors[index] for index in group], axis=1) for group in groups)
    )
