import numpy as np
import pandas as pd
import pytest

from keras_risan.inputs.schema import InputSchema
from keras_risan.utils.errors import RisanError

PHOTOS = InputSchema("image", (4, 4, 1), "uint8", resize=True, max_pixel_value=255.0)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "expected"),
    [("uint8", 0, 9, 255), ("float32", 0, 200, 255), ("float64", 0, 1, 1), ("float32", -2, 2, 0)],
)
def test_the_pixel_scale_follows_the_range(dtype, low, high, expected):
    schema = InputSchema.from_arrays((4, 4, 3), dtype, low, high)
    assert (schema.max_pixel_value, schema.accepts_image_files) == (expected, bool(expected))


def test_vectors_come_from_arrays_lists_and_frames():
    schema = InputSchema.from_arrays((2,), "float64")
    for data in (np.array([[1, 2.5]]), [[1, 2.5]], pd.DataFrame({"a": ["1"], "b": ["2,5"]})):
        x = schema.encode(data)
        assert (x.tolist(), x.dtype) == ([[1, 2.5]], np.float32)


@pytest.mark.parametrize(
    ("schema", "data", "message"),
    [
        (InputSchema("array", (2,)), np.zeros((1, 3)), r"\('rows', 2\). Received: \(1, 3\)"),
        (InputSchema("array", (2,)), [["a", "b"]], "array of numbers"),
        (PHOTOS, np.zeros((1, 4, 4, 3)), r"Received: \(1, 4, 4, 3\)"),
        (PHOTOS, pd.DataFrame({"a": [1]}), "Expected images"),
    ],
)
def test_unusable_arrays_name_the_cause(schema, data, message):
    with pytest.raises(RisanError, match=message):
        schema.encode(data)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_gray_images_get_a_channel_axis_and_the_training_size(dtype):
    np.testing.assert_allclose(
        PHOTOS.encode(np.full((2, 9, 7), 80, dtype)), np.full((2, 4, 4, 1), 80)
    )


def test_pixels_outside_the_byte_range_are_invalid():
    x = PHOTOS.encode(np.array([255, 300, -1])[:, None, None] * np.ones((4, 4), int))
    assert x[:, 0, 0, 0].tolist() == [255, np.inf, np.inf]
