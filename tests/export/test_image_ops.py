from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_risan.export.image_ops import decode_images
from keras_risan.inputs.image import read_image
from keras_risan.inputs.schema import InputSchema

SHAPE = (16, 16, 3)
PICTURE = Image.merge(
    "RGBA",
    [
        Image.fromarray(plane).resize((90, 60), Image.Resampling.BICUBIC)
        for plane in np.random.default_rng(0).integers(0, 256, (4, 6, 6), "uint8")
    ],
)


@cache
def get_decoder(shape):
    schema = InputSchema("image", shape, "uint8", resize=True, max_pixel_value=255.0)
    return tf.function(
        lambda files: decode_images(files, schema),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )


def measure_pixel_error(name, shape=SHAPE):
    """Return the largest difference from `read_image`, or NaN if the graph refuses the file."""
    decoded = get_decoder(shape)([Path(name).read_bytes()]).numpy()[0]
    return np.abs(decoded - read_image(Path(name), shape)).max()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    PICTURE.convert("RGB").save("a.jpg", exif=exif, quality=95, subsampling=0)
    assert measure_pixel_error("a.jpg") <= 4


@pytest.mark.parametrize("shape", [SHAPE, (16, 16, 1)])
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.png", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *(("a.bmp", mode) for mode in ("L", "RGB", "RGBA")),
        *(("a.jpg", mode) for mode in ("L", "RGB", "CMYK")),
        *(("a.gif", mode) for mode in ("L", "RGB")),
        *(("a.webp", mode) for mode in ("RGB", "RGBA")),
    ],
)
def test_bytes_decode_as_files_do(name, mode, shape):
    PICTURE.convert(mode).save(name)
    assert measure_pixel_error(name, shape) <= 4


def test_sixteen_bit_png_is_scaled():
    Image.fromarray(np.asarray(PICTURE.convert("L"), "uint16") * 257).save("a.png")
    assert measure_pixel_error("a.png") <= 4


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.gif", "P", {"transparency": 0}),
        ("a.gif", "L", {"transparency": 0}),
        ("a.png", "P", {"transparency": 0}),
        ("a.png", "L", {"transparency": 0}),
        ("a.png", "1", {"transparency": 0}),
        ("a.png", "RGB", {"transparency": (0, 0, 0)}),
        ("a.bmp", "P", {}),
        ("a.bmp", "1", {}),
        ("a.tif", "RGB", {}),
    ],
)
def test_transparency_and_palettes_give_the_same_pixels_or_none(name, mode, options):
    picture = PICTURE.convert("RGB")
    picture.paste((0, 0, 0), (0, 0, 45, 60))
    picture.convert(mode).save(name, **options)
    error = measure_pixel_error(name)
    assert np.isnan(error) or error <= 4


def test_undecodable_files_leave_the_rest_of_the_batch_intact():
    PICTURE.save("a.png")
    PICTURE.convert("RGB").save("a.jpg")
    png, jpeg = Path("a.png").read_bytes(), Path("a.jpg").read_bytes()
    images = get_decoder(SHAPE)([b"", png, png[:200], b"text", jpeg[:700], jpeg]).numpy()
    assert np.isnan(images).all(axis=(1, 2, 3)).tolist() == [True, False, True, True, True, False]
    assert np.abs(images[1] - read_image(Path("a.png"), SHAPE)).max() <= 4


def test_a_batch_without_a_decodable_file_is_all_nan():
    assert np.isnan(get_decoder(SHAPE)([b"text"])).all()
