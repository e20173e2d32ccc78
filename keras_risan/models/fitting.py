"""Keras's `fit` and `evaluate`, for labels of any type and inputs of any structure."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_risan.backend.keras_internals import is_validation_call
from keras_risan.backend.tf_data import get_input_shapes
from keras_risan.data import batches
from keras_risan.data.labels import to_label_vector
from keras_risan.inputs.array import validate_input_array
from keras_risan.inputs.schema import InputSchema
from keras_risan.models import sources
from keras_risan.models.signature import (
    InputSignature,
    convert_to_arrays,
    is_numeric_array,
    is_single_shape,
)
from keras_risan.models.trainable import TrainableNetwork
from keras_risan.predictors.pipeline import SelectivePipeline, build_pipeline
from keras_risan.selection.operating_point import validate_abstention_cost
from keras_risan.selection.policy import Policy
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array

_MAX_GUARD_VALUES = 2**25


class _ProgressCallback(keras.callbacks.Callback):
    """Sets the model's progress. Further training continues it, and does not repeat the warm-up."""

    def __init__(self, completed_epochs: int, warmup_epochs: int | None) -> None:
        super().__init__()
        self.completed_epochs, self.warmup_epochs = completed_epochs, warmup_epochs

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        offset = self.completed_epochs
        self.model.set_progress(offset + epoch, offset + self.params["epochs"], self.warmup_epochs)


class FittableNetwork(TrainableNetwork):
    """A `TrainableNetwork` that learns its classes, input schema and input guard in `fit`."""

    def __init__(self, backbone: keras.Layer, **kwargs: Any) -> None:
        super().__init__(backbone, **kwargs)
        self.signature: InputSignature | None = None  # Only for inputs that have no schema.

    @property
    def schema(self) -> InputSchema | None:
        """The schema of the input, if that is a table or one numeric array."""
        return self.pipeline.schema

    def set_schema(self, schema: InputSchema | None) -> None:
        self.set_pipeline(replace(self.pipeline, schema=schema))

    def build(self, input_shape: Any) -> None:
        if self.signature is not None:
            specs = self.signature.to_input_specs()
            x = keras.tree.map_structure(lambda s: keras.KerasTensor(s.shape, s.dtype), specs)
        else:
            x = keras.tree.map_shape_structure(
                lambda shape: keras.KerasTensor((None, *shape[1:])), input_shape
            )
            if self.schema is None and is_single_shape(input_shape):
                self.set_schema(InputSchema.from_arrays(input_shape[1:], "float32"))
        self.build_from_inputs(x)

    def fit_targets(self, y: Array, *other_member_labels: Array) -> None:
        """Infer the classes from the first member's labels, or for regression the target's scale."""
        if self.regression:
            if not self.built:
                self.target_scale = (float(y.mean()), float(y.std()) or 1.0)
            return
        if self.classes is None:
            self._set_classes(sorted(pd.Series(y).dropna().unique().tolist()))
        for cost in self.band_costs:
            validate_abstention_cost(cost, len(self.classes))

    def encode_inputs(self, x: Any) -> Any:
        """Return raw inputs as the arrays that the network takes."""
        if self.signature is not None:
            return self.signature.encode(x)
        if self.schema is None:
            return convert_to_arrays(x)
        has_columns = self.schema.adapter.has_columns
        if has_columns and isinstance(x, pd.DataFrame | Mapping):
            return self.schema.encode(x)
        if keras.tree.is_nested(x := convert_to_arrays(x)):
            raise RisanError("`x` must be one array, as in training. Received several.")
        # An array given to a table model is encoded already.
        return validate_input_array(x, self.schema.shape) if has_columns else self.schema.encode(x)

    def _infer_input_shapes(self, x: Any, source: Any) -> list[tuple[int | None, ...]]:
        """Return the row shape of each input, with None where the size is declared variable."""
        network = self.backbone if self.preprocessing is None else self.preprocessing
        shapes = [array.shape[1:] for array in keras.tree.flatten(x)]
        shapes = get_input_shapes(source) if batches.is_tf_dataset(source) else shapes
        declared: Any = getattr(network, "input_shape", None)
        if is_single_shape(declared) and len(shapes) == 1 and not self.members:
            return [tuple(declared[1:])]
        return shapes

    def _fit_input_schema(self, x: Any, source: Any = None) -> None:
        """Fit the schema or signature on `x`, which is the first batch of `source` if given."""
        if self.schema and (self.schema.resize or self.schema.adapter.has_columns):
            return  # A run's schema also describes how its files are read.
        x = convert_to_arrays(x) if self.signature is None else self.signature.encode(x)
        if self.built:
            self.encode_inputs(sources.slice_rows(x, 0, 1))  # Raises before the schema is replaced.
        arrays, shapes = keras.tree.flatten(x), self._infer_input_shapes(x, source)
        if not sources.count_rows(x):
            raise RisanError("`x` must have at least one row.")
        sums = (array.sum(dtype=float) for array in arrays if array.dtype.kind == "f")
        if self.preprocessing is None and not all(map(np.isfinite, sums)):
            raise RisanError("`x` holds NaN or infinity. Impute those values, or use `kr.train`.")
        if is_numeric_array(x):
            sample = x[:: 1 + x.size // _MAX_GUARD_VALUES]
            low, high = float(np.nanmin(sample)), float(np.nanmax(sample))
            self.set_schema(InputSchema.from_arrays(shapes[0], x.dtype.name, low, high))
        else:
            self.signature = InputSignature.from_arrays(x, shapes)

    def _reset_pipeline(self, x: Any = None, y: Any = None) -> None:
        """Discard the calibration, which training invalidates, and fit the input guard on `x`."""
        schema = self.schema
        if self.preprocessing is not None and self.pipeline.guards:
            self.set_policy(Policy())  # These guards depend only on inputs and frozen layers.
        elif schema is not None and is_numeric_array(x):
            indices = np.arange(0, len(x), 1 + x.size // _MAX_GUARD_VALUES)
            self.set_pipeline(build_pipeline(schema, self, x, y, indices, indices, False))
        else:
            self.set_pipeline(SelectivePipeline(schema, self, [], Policy()))

    def _encode_data(self, x: Any, y: Any = None, *weights: Any) -> tuple[Any, ...]:
        """Return data for Keras's loops, with class indices instead of labels."""
        classes = self.score_metadata.classes
        if sources.is_batched(x):
            return (sources.encode_source_targets(x, classes), y, *weights)
        x = self.encode_inputs(x)
        if y is None:
            raise RisanError("`y` is required when `x` holds arrays.")
        y = sources.encode_targets(to_label_vector(y, sources.count_rows(x)), classes)
        x = keras.tree.map_structure(
            lambda a: a if is_numeric_array(a) else keras.ops.convert_to_tensor(a, "string"), x
        )
        return (x, y, *weights)

    def _prepare_source(self, source: Any) -> Any:
        """Fit the targets and schema on a batched source, and return an equivalent source."""
        first_inputs, source = sources.peek_inputs(source)
        needs_labels = not self.built if self.regression else self.classes is None
        if needs_labels and sources.can_rescan(source):
            self.fit_targets(batches.collect_labels(source))
        elif not self.regression:
            if needs_labels:
                raise RisanError(
                    "`classes` must be passed to the constructor when `x` is a generator or data "
                    "loader, whose labels cannot be read in advance."
                )
            self.fit_targets(np.array(self.classes))
        self._fit_input_schema(first_inputs, source)
        return source

    def _create_progress_callback(self, initial_epoch: int) -> keras.callbacks.Callback:
        epoch, epochs, warmup_epochs = (int(value) for value in np.asarray(self.progress))
        if epochs and not initial_epoch:
            return _ProgressCallback(epoch + 1, warmup_epochs)
        return _ProgressCallback(0, None)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: dict[Any, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train, as Keras's `fit` does, on labels of any type. Call `calibrate` afterwards.

        The arguments are Keras's. The keys of `class_weight` are labels.

        Returns:
            The training history.

        Raises:
            RisanError: If `x` is not finite, or a label is missing, unknown or multi-hot.

        Example:
            `model.fit(x, y, epochs=10, validation_split=0.1)`
        """
        if sources.is_batched(x):
            x = self._prepare_source(x)
            shuffle = shuffle and not batches.is_tf_dataset(x)  # Keras would warn and ignore it.
        elif y is not None:
            self.fit_targets(to_label_vector(y))
            self._fit_input_schema(x)
        x, y = self._encode_data(x, y)
        self._reset_pipeline(x, y)
        if isinstance(validation_data, tuple | list):
            validation_data = self._encode_data(*validation_data)
        elif validation_data is not None:
            validation_data = self._encode_data(validation_data)[0]
        if class_weight:
            keys = sources.encode_targets(list(class_weight), self.classes).tolist()
            class_weight = dict(zip(keys, class_weight.values(), strict=True))
        if self.needs_row_indices and y is not None:
            if class_weight and sample_weight is None:  # Keras would read `y` as one-hot.
                by_class = np.array([class_weight.get(index, 1.0) for index in range(self.width)])
                class_weight, sample_weight = None, by_class[y]
            self.allocate_row_state(len(y))
            y = np.stack([y, np.arange(len(y), dtype="int32")], axis=-1)
        return super().fit(
            x,
            y,
            batch_size,
            epochs,
            verbose,
            [self._create_progress_callback(initial_epoch), *(callbacks or [])],
            validation_split,
            validation_data,
            shuffle,
            class_weight,
            sample_weight,
            initial_epoch,
            **kwargs,
        )

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Return the loss and the metrics, as Keras's `evaluate` does, on labels of any type."""
        data = (x, y) if is_validation_call(kwargs) else self._encode_data(x, y)
        return super().evaluate(*data, *args, **kwargs)
