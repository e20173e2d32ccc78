"""The SavedModel's signatures: their input tensors, and the graph from those to encoded inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_risan.export import column_ops, image_ops, table_ops
from keras_risan.inputs.array import invalidate_non_bytes
from keras_risan.inputs.schema import InputSchema
from keras_risan.utils.types import Tensor

DEFAULT_ENDPOINT = "serve"
JSON_ENDPOINT = "serve_json"  # Neither its requests nor its replies need NaN.
BYTES_ENDPOINT = "serve_bytes"


class Endpoint(NamedTuple):
    """The named inputs of a signature, and the function from them to the predictor's input."""

    specs: list[Any]
    encode: Callable[..., Any]


def _build_table_endpoints(schema: InputSchema) -> dict[str, Endpoint]:
    names = table_ops.make_identifiers([column.name for column in schema.features])
    encode = table_ops.build_table_encoder(schema)
    pairs = zip(names, schema.features, strict=True)
    typed = [tf.TensorSpec([None], column.serving_dtype, name) for name, column in pairs]
    strings = [tf.TensorSpec([None], tf.string, name) for name in names]
    return {DEFAULT_ENDPOINT: Endpoint(typed, encode), JSON_ENDPOINT: Endpoint(strings, encode)}


def _build_array_endpoints(schema: InputSchema) -> dict[str, Endpoint]:
    def parse_strings(x: Tensor) -> Tensor:
        values = column_ops.parse_numbers(tf.reshape(x, (-1, 1)), [()])
        return tf.ensure_shape(tf.cast(tf.reshape(values, tf.shape(x)), tf.float32), x.shape)

    shape = (None, *schema.shape)
    return {
        DEFAULT_ENDPOINT: Endpoint(
            [tf.TensorSpec(shape, schema.dtype, "x")], lambda x: tf.cast(x, tf.float32)
        ),
        JSON_ENDPOINT: Endpoint([tf.TensorSpec(shape, tf.string, "x")], parse_strings),
    }


def _build_image_endpoints(schema: InputSchema) -> dict[str, Endpoint]:
    def encode_pixels(images: Tensor) -> Tensor:
        x = tf.cast(images, tf.float32)
        if schema.dtype == "uint8" and images.dtype != tf.uint8:
            x = invalidate_non_bytes(tf, x)
        x = image_ops.resize_images(x, schema) if schema.resize else x
        return tf.round(x) if schema.resize and images.dtype == tf.uint8 else x

    def encode_files(files: Tensor) -> Tensor:
        return image_ops.decode_images(files, schema) * (schema.max_pixel_value / 255)

    shape = (None, None, None, schema.shape[2]) if schema.resize else (None, *schema.shape)
    endpoints = {
        DEFAULT_ENDPOINT: Endpoint([tf.TensorSpec(shape, schema.dtype, "image")], encode_pixels),
        # TF Serving wraps a JSON integer into uint8 before the graph can see that it is too large.
        JSON_ENDPOINT: Endpoint([tf.TensorSpec(shape, tf.float32, "image")], encode_pixels),
    }
    if schema.accepts_image_files:
        specs = [tf.TensorSpec([None], tf.string, "image_bytes")]
        endpoints[BYTES_ENDPOINT] = Endpoint(specs, encode_files)
    return endpoints


_ENDPOINT_BUILDERS = {
    "columns": _build_table_endpoints,
    "array": _build_array_endpoints,
    "pixels": _build_image_endpoints,
}


def build_endpoints(schema: InputSchema) -> dict[str, Endpoint]:
    return _ENDPOINT_BUILDERS[schema.adapter.serving_format](schema)


def build_structure_endpoints(signature: Any) -> dict[str, Endpoint]:
    """Return the endpoints that pass a structure of `keras.InputSpec` through unchanged."""
    leaves = keras.tree.flatten(signature)
    names = table_ops.make_identifiers([leaf.name or "x" for leaf in leaves])
    specs = [tf.TensorSpec(s.shape, s.dtype, name) for s, name in zip(leaves, names, strict=True)]
    endpoint = Endpoint(specs, lambda *tensors: keras.tree.pack_sequence_as(signature, tensors))
    return {DEFAULT_ENDPOINT: endpoint, JSON_ENDPOINT: endpoint}
