import keras
import numpy as np
import pytest
from sklearn.datasets import load_digits
from support.synthetic import make_blobs, make_patch_images
from support.training import create_plan

import keras_risan as kr
from keras_risan.training.fast_recipes import is_flip_invariant, select_color_jitter

IMAGES, VECTORS = make_patch_images(40)[:2], make_blobs(40, 2)


def test_digits_are_not_flip_invariant():
    digits = load_digits()
    assert not is_flip_invariant(digits.images[..., None], digits.target)


def test_randomly_placed_patches_are_flip_invariant():
    assert is_flip_invariant(*make_patch_images(200)[:2])


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (VECTORS, {}, {"name": "fast", "stacking": True}),
        (VECTORS, {"method": "softmax"}, {"stacking": False, "members": 10}),
        (VECTORS, {"overrides": {"alpha": 0.9}}, {"stacking": False}),
        (VECTORS, {"recipe": "paper", "epochs": 7}, {"optimizer": "adagrad", "epochs": 7}),
        (VECTORS, {"backbone": keras.layers.Identity()}, {"backbone": "custom", "members": None}),
        (IMAGES, {"recipe": "paper"}, {"backbone": "vgg16", "epochs": 250}),
        (IMAGES, {"augment": "none"}, {"mirror": False}),
        (IMAGES, {"backbone": "vgg16"}, {"backbone": "vgg16", "optimizer": "muon"}),
        (IMAGES, {"backbone": "resnet18"}, {"frozen": True, "side": 160}),
        (IMAGES, {"backbone": "resnet18", "fine_tune": True}, {"frozen": False, "epochs": 6}),
    ],
)
def test_options_select_the_recipe(data, options, expected):
    recipe = create_plan(*data, **options).recipe
    assert {name: getattr(recipe, name) for name in expected} == expected


@pytest.mark.parametrize(("data", "backbone"), [(VECTORS, "resnet18"), (IMAGES, "mlp")])
def test_backbone_for_another_input_kind_is_rejected(data, backbone):
    with pytest.raises(kr.RisanError, match=f"`backbone` must be .* Received: '{backbone}'"):
        create_plan(*data, backbone=backbone)


def test_flip_labels_changes_that_share_of_training_labels_and_no_test_label():
    x, y = make_blobs(200, 3)
    plan = create_plan(x, y, 100, flip_labels=0.2)
    assert np.split(plan.data.y != y, 2)[0].sum() == (plan.data.y != y).sum() == 20


def test_effort_multiplies_the_arithmetic_of_the_image_recipe():
    default, largest = (create_plan(*IMAGES, effort=effort).recipe for effort in (1, 16))
    assert largest.epochs == 4 * default.epochs
    assert list(largest.widths) == [2 * width for width in default.widths]


@pytest.mark.parametrize(
    ("data", "options"),
    [(VECTORS, {}), (IMAGES, {"recipe": "paper"}), (IMAGES, {"backbone": "resnet18"})],
)
def test_effort_is_rejected_where_it_has_no_effect(data, options):
    with pytest.raises(kr.RisanError, match="`effort` must be omitted"):
        create_plan(*data, effort=2, **options)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(("spread", "expected"), [(0.0, 0.0), (0.1, 0.1), (0.5, 0.3)])
def test_color_jitter_stays_below_the_spread_within_classes(channel_count, spread, expected):
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    exposure = (1 + y / 2) * rng.lognormal(0, spread, len(y))
    x = rng.random((8, 8, channel_count)) * exposure[:, None, None, None]
    assert select_color_jitter(x, y) == pytest.approx(expected, abs=0.011)


def test_thousands_of_images_select_the_residual_network_with_mixup():
    x, y = make_patch_images(4100)[:2]
    recipe = create_plan(x, y, 4000).recipe
    assert (recipe.residual, recipe.epochs, recipe.augmentation.mixup) == (True, 88, 0.3)
    assert create_plan(x, y, 4000, epochs=10).recipe.augmentation.mixup == 0
