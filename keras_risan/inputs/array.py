"""The adapters for arrays of numbers and for images."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array, Namespace, Tensor

if TYPE_CHECKING:
    from keras_risan.inputs.schema import InputSchema


def validate_input_array(x: Array, shape: tuple[Any, ...]) -> Array:
    """Check that each row of `x` has `shape`, and return it as uint8 or float32."""
    if x.dtype.kind not in "biuf":
        raise RisanError(f"Expected an array of numbers. Received: dtype {x.dtype}.")
    has_shape = x.ndim == len(shape) + 1 and all(
        expected in (None, actual) for expected, actual in zip(shape, x.shape[1:], strict=True)
    )
    if not has_shape:
        raise RisanError(
            f"Expected inputs of shape {('rows', *shape)}. Received: {x.shape}. Give the data in "
            "the form that the model was trained on."
        )
    with np.errstate(over="ignore"):
        return x if x.dtype in (np.uint8, np.float32) else x.astype("float32")


def invalidate_non_bytes(xp: Namespace, x: Tensor) -> Tensor:
    """Replace the float32 values that do not round to a uint8 with infinity."""
    return xp.where(xp.abs(x - 127.5) > 128, np.float32(np.inf), x)


class ArrayAdapter:
    """Passes arrays through. A DataFrame's columns are taken by position."""

    serving_format = "array"
    has_columns = False

    def encode(self, schema: "InputSchema", data: Any) -> Array:
        if isinstance(data, pd.DataFrame):
            columns = [NumberColumn(str(name)).encode(cells) for name, cells in data.items()]
            data = np.column_stack(columns)
        return validate_input_array(np.asanyarray(data), schema.shape)


class ImageAdapter:
    """Gives images a channel axis and, if the schema allows it, the training size."""

    serving_format = "pixels"
    has_columns = False

    def encode(self, schema: "InputSchema", data: Any) -> Array:
        if isinstance(data, pd.DataFrame):
            raise RisanError(
                "Expected images: a directory, an image file or an array. Received: a table "
                "without a column of image file names."
            )
        x: Array = np.asanyarray(data)
        if x.ndim == 3 and schema.shape[-1] == 1:
            x = x[..., None]
        x = validate_input_array(
            x, (None, None, schema.shape[2]) if schema.resize else schema.shape
        )
        if schema.dtype == "uint8" and x.dtype != np.uint8:
            x = invalidate_non_bytes(np, x)
        if schema.resize and x.shape[1:] != schema.shape:
            from keras_risan.inputs.image import resize_image  # Pillow is slow to import.

            resized = [resize_image(pixels, schema.shape) for pixels in x]
            x = np.array(resized, x.dtype).reshape(len(x), *schema.shape)
        return x
