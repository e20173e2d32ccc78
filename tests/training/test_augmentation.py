import cv2
import numpy as np
import pytest

from keras_risan.training.augmentation import augment_images, sample_parameters
from keras_risan.training.recipe import Augmentation

IMAGE = np.random.default_rng(0).integers(0, 256, (12, 16, 3), "uint8")


def transform_image(augmentation, sign=1, degrees=0, shift=(0, 0), corner=(0, 0), color=(1, 1, 1)):
    parameters = np.array([[sign, np.radians(degrees), *shift, *corner, *color]], "float32")
    return np.asarray(augment_images(IMAGE[None], parameters, augmentation))[0]


def test_flip_reverses_the_columns():
    np.testing.assert_array_equal(transform_image(Augmentation(flip=True), sign=-1), IMAGE[:, ::-1])


def test_shift_moves_whole_pixels_and_reflects_the_border():
    expected = np.pad(IMAGE, ((2, 0), (0, 3), (0, 0)), "reflect")[:12, 3:]
    np.testing.assert_array_equal(transform_image(Augmentation(shift=0.2), shift=(2, -3)), expected)


def test_rotation_equals_opencv():
    matrix = cv2.getRotationMatrix2D((7.5, 5.5), 15, 1)
    expected = cv2.warpAffine(IMAGE, matrix, (16, 12), borderMode=cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(
        transform_image(Augmentation(rotation=15), degrees=15), expected, atol=6
    )


def test_cutout_fills_one_rectangle_with_the_mean():
    expected = IMAGE.astype("float32")
    expected[2:5, 7:11] = IMAGE.mean()
    actual = transform_image(Augmentation(cutout=0.25), corner=(2, 7))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_parameters_span_the_requested_ranges():
    augmentation = Augmentation(shift=0.1, rotation=15, flip=True, cutout=0.25, color=0.3)
    is_flipped = np.arange(2000) % 2 == 0
    parameters = sample_parameters(augmentation, is_flipped, (20, 40), np.random.default_rng(0))
    limit = np.radians(15)
    assert parameters.min(axis=0) == pytest.approx(
        [-1, -limit, -2, -4, 0, 0, *[0.7] * 3, 1], abs=0.01
    )
    assert parameters.max(axis=0) == pytest.approx(
        [1, limit, 2, 4, 15, 30, *[1.3] * 3, 1], abs=0.01
    )


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ((0.5, 1, 1), IMAGE / 2),
        ((1, 0, 1), np.full(IMAGE.shape, IMAGE.mean())),
        ((1, 1, 0), IMAGE.mean(axis=-1, keepdims=True).repeat(3, axis=-1)),
    ],
    ids=["brightness", "contrast", "saturation"],
)
def test_color_factors_scale_one_property_each(color, expected):
    np.testing.assert_allclose(
        transform_image(Augmentation(color=0.3), color=color), expected, atol=1e-3
    )


def test_mixup_blends_each_image_with_its_neighbor_by_a_beta_weight():
    augmentation, images = Augmentation(mixup=0.5), np.ones((4000, 2, 2, 1))
    images[::2] = 0
    parameters = sample_parameters(
        augmentation, np.zeros(4000, bool), (2, 2), np.random.default_rng(0)
    )
    mixed = np.asarray(augment_images(images, parameters, augmentation))
    np.testing.assert_allclose(mixed[1::2, 0, 0, 0], parameters[1::2, -1], atol=1e-6)
    assert mixed[::2].mean() == pytest.approx(1 - 1.5 / 2, abs=0.02)  # Beta(1.5, 0.5).
