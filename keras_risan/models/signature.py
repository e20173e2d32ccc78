"""The structure, shapes and dtypes of inputs that are not one numeric array."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from keras_risan.backend.tracing import get_dtype_name
from keras_risan.utils.errors import RisanError, format_names
from keras_risan.utils.types import Array, Json


def _convert_to_array(values: Any) -> Array:
    if keras.ops.is_tensor(values):
        values = keras.ops.convert_to_numpy(values)
    array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if array.dtype.kind in "biu":
        return array
    if array.dtype.kind in "OUST" and all(isinstance(item, str | bytes) for item in array.flat):
        return array.astype(object, copy=False)
    try:
        with np.errstate(over="ignore"):
            return array.astype("float32", copy=False)
    except (TypeError, ValueError) as error:
        raise RisanError(
            f"Each array in `x` must hold only numbers or only strings ({error}). For a table of "
            "mixed columns, use `kr.train`."
        ) from error


def convert_to_arrays(x: Any) -> Any:
    """Return `x` as NumPy arrays, in dicts and lists. Strings have dtype object, floats float32."""
    if isinstance(x, Mapping):
        return {name: convert_to_arrays(value) for name, value in x.items()}
    # As in Keras, a list of arrays is several inputs; a list of anything else is one.
    if isinstance(x, list | tuple) and x and (isinstance(x[0], Mapping) or _is_batch(x[0])):
        return [convert_to_arrays(value) for value in x]
    return _convert_to_array(x)


def _is_batch(value: Any) -> bool:
    return len(getattr(value, "shape", ())) > 0


def is_numeric_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype != object


def is_single_shape(shape: Any) -> bool:
    return isinstance(shape, list | tuple) and all(isinstance(size, int | None) for size in shape)


@dataclass(frozen=True)
class InputSignature:
    """What a model takes when its input is strings, or a dict or list of arrays.

    Attributes:
        structure: The nesting, with 0 for each array.
        shapes: Of one row of each array, in flattened order.
        dtypes: Of each array, in flattened order.
    """

    structure: Any
    shapes: Sequence[Sequence[int | None]]
    dtypes: Sequence[str]

    @classmethod
    def from_arrays(cls, x: Any, shapes: Sequence[Sequence[int | None]]) -> Self:
        dtypes = [get_dtype_name(array) for array in keras.tree.flatten(x)]
        return cls(keras.tree.map_structure(lambda _: 0, x), shapes, dtypes)

    def pack_values(self, values: Sequence[Any]) -> Any:
        return keras.tree.pack_sequence_as(self.structure, list(values))

    def to_input_specs(self) -> Any:
        """Return a structure of named `keras.InputSpec`s. A dict's keys are the names."""
        paths = (path for path, _ in keras.tree.flatten_with_path(self.structure))
        prefix = () if isinstance(self.structure, dict) else ("x",)
        return self.pack_values(
            [
                keras.InputSpec(dtype, (None, *shape), name="_".join(map(str, (*prefix, *path))))
                for path, shape, dtype in zip(paths, self.shapes, self.dtypes, strict=True)
            ]
        )

    def encode(self, x: Any) -> Any:
        """Return `x` in this structure and these dtypes. Additional named inputs are ignored."""
        if isinstance(self.structure, dict) and isinstance(x, Mapping | pd.DataFrame):
            if absent := [name for name in self.structure if name not in x]:
                raise RisanError(f"`x` lacks the inputs {format_names(absent)}.")
            x = {name: x[name] for name in self.structure}
        x = convert_to_arrays(x)
        structure = keras.tree.map_structure(lambda _: 0, x)
        arrays = keras.tree.flatten(x)
        if structure != self.structure or any(
            (dtype == "string") == is_numeric_array(array)
            for array, dtype in zip(arrays, self.dtypes, strict=True)
        ):
            raise RisanError(
                f"`x` must have the structure and dtypes {self.pack_values(self.dtypes)}. "
                f"Received: {keras.tree.map_structure(get_dtype_name, x)}."
            )
        return self.pack_values(
            [
                array.astype("float32", copy=False) if dtype == "float32" else array
                for array, dtype in zip(arrays, self.dtypes, strict=True)
            ]
        )

    def to_json(self) -> Json:
        return asdict(self)
