"""Decoding and resizing image files. `export/image_ops.py` does the same in the SavedModel."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from keras_risan.utils.limits import MAX_IMAGE_PIXELS, check_limit
from keras_risan.utils.types import Array

DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def open_image(path: Path) -> Image.Image:
    """Open an image file without decoding it, and check its size."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path, formats=_FORMATS)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        image.close()
    check_limit(image.width * image.height, MAX_IMAGE_PIXELS, "pixels", "Shrink the image.")
    return image


def read_image(path: Path, shape: Sequence[Any] | None = None) -> Array:
    """Return upright uint8 pixels on a white background, of `shape` or else RGB at full size.

    Raises:
        Exception: One of `DECODING_ERRORS`, if the file is unreadable or too large.
    """
    with open_image(path) as file:
        if shape is not None:
            # JPEG can skip most of a large photo's detail while decoding.
            file.draft(None, (4 * max(shape[:2]),) * 2)
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, "float32")
        scale = 1 / 257 if image.mode != "F" else 255 if values.max() <= 1 else 1
        image = Image.fromarray(np.clip(values * scale, 0, 255).round().astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if shape is None:
        return np.asarray(image.convert("RGB"))
    return resize_image(np.asarray(image.convert("L" if shape[2] == 1 else "RGB")), shape)


def resize_image(pixels: Array, shape: Sequence[Any]) -> Array:
    """Resize uint8 or float32 pixels to `shape`, bilinearly with antialiasing."""

    def resize_plane(plane: Array) -> Array:
        size = (shape[1], shape[0])
        return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))

    if pixels.ndim == 2 or (pixels.dtype == np.uint8 and pixels.shape[2] == 3):
        return resize_plane(pixels).reshape(shape)
    return np.stack([resize_plane(plane) for plane in np.moveaxis(pixels, 2, 0)], axis=2)
