from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from keras_risan.inputs import image
from keras_risan.utils.errors import RisanError


def test_transparent_pixels_become_white():
    Image.new("RGBA", (6, 4), (10, 20, 30, 0)).save("a.png")
    np.testing.assert_array_equal(image.read_image(Path("a.png")), np.full((4, 6, 3), 255))


def test_sixteen_bit_pixels_are_scaled_to_eight():
    Image.fromarray(np.full((6, 6), 100 * 257, "uint16")).save("a.png")
    np.testing.assert_array_equal(
        image.read_image(Path("a.png"), (3, 3, 1)), np.full((3, 3, 1), 100)
    )


def test_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (6, 4)).save("a.jpg", exif=exif)
    assert image.read_image(Path("a.jpg")).shape == (6, 4, 3)


def test_an_image_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(image, "MAX_IMAGE_PIXELS", 20)
    Image.new("L", (6, 4)).save("a.png")
    with pytest.raises(RisanError, match="24 pixels"):
        image.read_image(Path("a.png"))
