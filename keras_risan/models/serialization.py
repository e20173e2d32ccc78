"""Saving, loading and exporting a model together with its schema, guards and policy."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import keras

from keras_risan.export.saved_model import export_saved_model
from keras_risan.inputs.schema import InputSchema
from keras_risan.models.fitting import FittableNetwork
from keras_risan.models.folding import optimize_for_inference
from keras_risan.models.loading import HDF5_SUFFIXES
from keras_risan.models.signature import InputSignature
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.runs.format import migrate_pipeline_record
from keras_risan.runs.migrations.model_v1 import migrate_model_config
from keras_risan.selection.scores import Scores
from keras_risan.utils.errors import RisanError, make_parameter_error
from keras_risan.utils.files import write_atomically
from keras_risan.utils.types import Json, PathLike, Tensor


class SerializableNetwork(FittableNetwork):
    """A `FittableNetwork` whose `.keras` file and SavedModel are self-contained."""

    def to_json(self) -> Json:
        """Return the predictor record. The Keras config and weights hold everything else."""
        return {"kind": "keras"}

    def _get_arguments(self) -> Json:
        names = ("backbone", "preprocessing", *self._config_names)
        return {name: getattr(self, name) for name in names}

    def get_config(self) -> Json:
        record = self.pipeline.to_json() | {
            "classes": self.classes and list(self.classes),
            "target_scale": list(self.target_scale),
            "signature": self.signature and self.signature.to_json(),
        }
        # In a string, Keras cannot mistake a label or a column name for one of its own keys.
        config = {"name": self.name, **self._get_arguments(), "fitted": json.dumps(record)}
        return dict(keras.saving.serialize_keras_object(config))

    @classmethod
    def from_config(cls, config: Json, custom_objects: Any = None) -> Self:
        config = migrate_model_config(config)
        arguments = keras.saving.deserialize_keras_object(config, custom_objects)
        record = json.loads(arguments.pop("fitted"))
        model = cls(**arguments, classes=record["classes"])
        model.target_scale = tuple(record["target_scale"])
        if signature := record.get("signature"):
            model.signature = InputSignature(**signature)
        model.set_pipeline(SelectivePipeline.from_json(migrate_pipeline_record(record), model))
        return model

    def with_networks(
        self, schema: InputSchema | None = None, **networks: keras.Layer | None
    ) -> Self:
        """Return a model with a copy of these heads and another `backbone` or `preprocessing`."""
        model = type(self)(**(self._get_arguments() | networks), classes=self.classes)
        model.target_scale, model.signature = self.target_scale, self.signature
        model.set_pipeline(replace(self.pipeline, schema=schema or self.schema))
        if model.schema is None:
            model.build_from_config(self.get_build_config())
        else:
            model.build((None, *model.schema.shape))
        for target, source in zip(model.get_head_weights(), self.get_head_weights(), strict=True):
            target.assign(source)
        return model

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Write a `.keras` file or, for any other name, a SavedModel directory.

        Args:
            filepath: The destination.
            overwrite: Whether an existing `.keras` file may be replaced.
            **kwargs: Arguments of `keras.Model.save`.

        Raises:
            RisanError: If `filepath` names an HDF5 file, or exists and must not be replaced.

        Example:
            `model.save("model.keras")`, `model.save("serving/model/1")`
        """
        path = Path(filepath)
        if path.suffix in HDF5_SUFFIXES:
            raise make_parameter_error("filepath", "a .keras file or a directory", str(path))
        if path.suffix != ".keras":
            self.export(path)
        elif path.exists() and not overwrite:
            raise RisanError(f"{path} exists and `overwrite` is false. Choose another name.")
        else:
            with write_atomically(path) as partial:
                super().save(partial, **kwargs)

    def get_export_function(self) -> tuple[Callable[[Tensor], Scores], list[keras.Layer]]:
        """Return the traceable function from a batch to scores, and the layers that it uses."""
        model = optimize_for_inference(self)
        return lambda x: Scores.from_outputs(model(x, training=False)), [model]

    def export(self, filepath: PathLike, format: str = "tf_saved_model", **_: Any) -> None:
        """Write a SavedModel that includes the preprocessing, the guards and the decision.

        Args:
            filepath: A directory that is empty or does not exist.
            format: Must be "tf_saved_model".

        Raises:
            RisanError: If the model is not fitted, or the backend is not TensorFlow.

        Example:
            `model.export("serving/model/1")`
        """
        if format != "tf_saved_model":
            raise make_parameter_error("format", "'tf_saved_model'", format)
        if not self.built or (self.schema or self.signature) is None:
            raise RisanError("The model must be fitted before it is exported.")
        specs = self.signature and self.signature.to_input_specs()
        export_saved_model(self.pipeline, Path(filepath), specs)
