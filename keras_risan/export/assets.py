"""The files in `assets.extra`: a sample request, a warm-up request, and the input and class names."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_risan.export.endpoints import DEFAULT_ENDPOINT, JSON_ENDPOINT, Endpoint
from keras_risan.export.sample_inputs import make_sample_array
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.utils.files import write_json, write_text
from keras_risan.utils.types import Json


def _make_sample_instance(pipeline: SelectivePipeline, endpoint: Endpoint) -> dict[str, Any]:
    """Return a synthetic value for each input. No training row is copied."""
    if pipeline.schema is None:
        return {
            spec.name: np.zeros([n or 1 for n in spec.shape[1:]], _get_numpy_dtype(spec)).tolist()
            for spec in endpoint.specs
        }
    if pipeline.schema.features:
        pairs = zip(endpoint.specs, pipeline.schema.features, strict=True)
        return {spec.name: column.get_sample_value() for spec, column in pairs}
    (spec,) = endpoint.specs
    return {spec.name: make_sample_array(pipeline).tolist()}


def _get_numpy_dtype(spec: Any) -> Any:
    return str if spec.dtype == tf.string else spec.dtype.as_numpy_dtype


def _encode_field(number: int, payload: bytes) -> bytes:
    """Return a length-delimited protocol buffer field."""
    length, prefix = len(payload), bytearray([number << 3 | 2])
    while length >= 128:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + payload


def _encode_prediction_log(signature_name: str, tensors: Mapping[str, Any]) -> bytes:
    """Return TF Serving's `PredictionLog`. Its Python package would pin an older TensorFlow."""
    request = _encode_field(1, _encode_field(3, signature_name.encode()))  # model_spec
    for name, tensor in tensors.items():  # inputs
        entry = _encode_field(1, name.encode()) + _encode_field(2, tensor.SerializeToString())
        request += _encode_field(2, entry)
    return _encode_field(6, _encode_field(1, request))  # predict_log.request


def _write_warmup_requests(path: Path, endpoints: Mapping[str, Endpoint], instance: Json) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, endpoint in (("serving_default", DEFAULT_ENDPOINT), (JSON_ENDPOINT,) * 2):
            tensors = {
                spec.name: tf.make_tensor_proto(
                    np.array([instance[spec.name]]).astype(_get_numpy_dtype(spec)).tolist(),
                    spec.dtype,
                )
                for spec in endpoints[endpoint].specs
            }
            writer.write(_encode_prediction_log(name, tensors))


def write_assets(
    directory: Path, pipeline: SelectivePipeline, endpoints: Mapping[str, Endpoint]
) -> None:
    specs = endpoints[DEFAULT_ENDPOINT].specs
    instance = _make_sample_instance(pipeline, endpoints[DEFAULT_ENDPOINT])
    features = pipeline.schema.features if pipeline.schema else []
    request: Json = {"instances": [instance if features or specs[1:] else instance[specs[0].name]]}
    if specs[0].dtype == tf.uint8 and endpoints[JSON_ENDPOINT].specs[0].dtype.is_floating:
        request["signature_name"] = JSON_ENDPOINT
    write_text(directory / "request.json", json.dumps(request, allow_nan=False) + "\n")
    description = {
        "inputs": {column.name: spec.name for column, spec in zip(features, specs, strict=False)},
        "classes": pipeline.classes and [str(label) for label in pipeline.classes],
    }
    write_json(directory / "names.json", description)
    _write_warmup_requests(directory / "tf_serving_warmup_requests", endpoints, instance)
