import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support.synthetic import make_patch_images

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset
from keras_risan.data.splits import compute_linked_groups, split_dataset


def make_photos(count):
    coarse = np.random.default_rng(0).integers(0, 255, (count, 6, 6, 3), "uint8")
    return [Image.fromarray(pixels).resize((48, 48), Image.Resampling.BICUBIC) for pixels in coarse]


def recompress(image, quality, size=48):
    buffer = io.BytesIO()
    image.resize((size, size)).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer).resize((48, 48)))


def make_copies():
    settings = [(95, 48), (30, 48), (70, 96)]
    x = np.stack([recompress(photo, *pair) for photo in make_photos(60) for pair in settings])
    return x, np.arange(180) // 3 % 2


@pytest.mark.parametrize("scale", [None, 1 / 255])
def test_recompressed_and_resized_copies_form_one_group(scale):
    x, y = make_copies()
    data, split = split_dataset(load_dataset((x if scale is None else x * scale, y)), 0)
    assert split.groups.tolist() == (np.arange(180) // 3).tolist()
    assert any(note.startswith("120 near-duplicate images") for note in data.notes)


def test_group_none_treats_copies_as_independent():
    data = load_dataset(make_copies(), ReadOptions(group="none"))
    assert len(np.unique(compute_linked_groups(data))) == 180


def test_distinct_digits_do_not_chain():
    digits = load_digits()
    groups = compute_linked_groups(load_dataset((digits.images, digits.target)))
    assert np.bincount(groups).max() <= 5
    assert len(np.unique(groups)) > 0.99 * len(groups)


def test_noise_images_are_independent():
    assert len(np.unique(compute_linked_groups(load_dataset(make_patch_images(300)[:2])))) == 300


def test_class_that_is_one_noisy_pattern_is_not_one_group():
    y = np.arange(120) % 6
    x = np.random.default_rng(0).integers(0, 20, (120, 24, 24), "uint8")
    x[np.arange(120), 4 * y] = 255
    assert np.bincount(compute_linked_groups(load_dataset((x, y)))).max() <= 5
