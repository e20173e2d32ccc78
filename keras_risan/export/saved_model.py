"""A pipeline as one SavedModel for TF Serving: encoding, predictor, guards and policy."""

import errno
from pathlib import Path
from typing import Any

import keras

from keras_risan.predictors.base import Exportable
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.utils.errors import RisanError
from keras_risan.utils.files import write_atomically

SAMPLE_REQUEST = Path("assets.extra", "request.json")


def can_export() -> bool:
    return bool(keras.config.backend() == "tensorflow")


def get_next_version_path(base: Path) -> Path:
    """Return the directory of the next version. TF Serving never reloads a number it has seen."""
    numbers = [int(path.name) for path in base.glob("*") if path.name.isdecimal()]
    return base / str(max(numbers, default=0) + 1)


def export_saved_model(pipeline: SelectivePipeline, path: Path, signature: Any = None) -> None:
    """Write the SavedModel of `pipeline`, completely or not at all.

    Args:
        pipeline: A pipeline whose predictor is `Exportable`.
        path: A directory that is empty or does not exist.
        signature: For a pipeline without a schema, a structure of `keras.InputSpec`. Its tensors
            reach the predictor unchanged, and no guard is applied.

    Raises:
        RisanError: If the backend is not TensorFlow, `path` is in use, or the predictor has no graph.
        OSError: If the files cannot be written.
    """
    if not can_export():
        raise RisanError("Exporting needs TensorFlow: run it again with KERAS_BACKEND=tensorflow.")
    if path.is_file() or any(path.glob("*")):
        raise RisanError(
            f"{path} exists. Save to a new directory, such as the next version number."
        )
    if not isinstance(pipeline.predictor, Exportable):
        raise RisanError(f"A {type(pipeline.predictor).__name__} cannot be exported.")
    import tensorflow as tf

    from keras_risan.export import assets, endpoints, graph, wide_tables

    compute_scores, layers = pipeline.predictor.get_export_function()
    schema, is_wide = pipeline.schema, False
    if schema is None or signature is not None:
        traced = inputs = endpoints.build_structure_endpoints(signature)
    else:
        inputs = endpoints.build_endpoints(schema)
        is_wide = len(schema.features) >= wide_tables.MIN_COLUMNS and not graph.find_resources(
            layers
        )
        traced = wide_tables.pack_endpoints(schema, inputs) if is_wide else inputs
    module, functions = graph.build_module(pipeline, compute_scores, layers, traced)
    functions["serving_default"] = functions[endpoints.DEFAULT_ENDPOINT]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with write_atomically(path) as partial:
        try:
            tf.saved_model.save(module, str(partial), functions, options)
            if schema and is_wide:
                wide_tables.unpack_inputs(partial, schema)
            assets.write_assets(partial / SAMPLE_REQUEST.parent, pipeline, inputs)
        except tf.errors.OpError as error:
            is_full = isinstance(error, tf.errors.ResourceExhaustedError)
            code = errno.ENOSPC if is_full else errno.EIO
            raise OSError(code, error.message.splitlines()[0]) from error
