"""The default recipes, which depend only on the size and shape of the data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from keras_risan.data.dataset import Dataset
from keras_risan.training.recipe import Augmentation, Recipe
from keras_risan.utils.types import Array

_SAMPLE_VALUE_COUNT = 2**23
_MAX_COLOR_JITTER = 0.3
_LONG_SCHEDULE_EPOCHS = 60  # Mixup and weight averaging suit a network that has converged.


def _select_batch_size(row_count: int, steps_per_epoch: int, maximum: int) -> int:
    return int(np.clip(2 ** round(np.log2(row_count / steps_per_epoch)), 32, maximum))


def build_vector_recipe(row_count: int, class_count: int) -> Recipe:
    """Return the recipe for tables and vectors. `class_count` is 0 for regression."""
    is_regression, has_many_classes = not class_count, class_count > 10
    return Recipe(
        "fast",
        "mlp",
        epochs=int(np.clip(4e6 / row_count, 3, 200 if is_regression else 60)),
        batch_size=_select_batch_size(row_count, 12, 256 if row_count < 100_000 else 1024),
        optimizer="adamw",
        learning_rate=5e-3,
        widths=(256, 256) if has_many_classes else (128, 128),
        dropout=0.0 if is_regression else 0.25 if has_many_classes else 0.5,
        bins=48,
        members=10,
        # Scaled with the row count: on small data sets the gates overfit spurious correlations.
        gate_speed=min(12.0, row_count / 150),
        stacking=not is_regression,
        weight_decay=0.3,
        schedule="linear",
        keep_best=True,
        patience=None if is_regression else 12,
        methods={"RISAN": {"warmup": 0.01}},
    )


def is_flip_invariant(x: Array, y: Array) -> bool:
    """Return whether a horizontal flip preserves every class, as for cars but not for digits."""
    for label in np.unique(y):
        images = x[y == label].astype("float32").mean(axis=-1)
        if len(images) < 10:
            continue
        difference = (images - images[:, :, ::-1]).reshape(len(images), -1)
        vertical, horizontal = np.gradient(images, axis=(1, 2))
        slant = (vertical * horizontal).mean(axis=(1, 2))[:, None]
        # The fraction of the asymmetry that is common to the class; by chance it is 1 / rows.
        for asymmetry, tolerance in ((difference, 3), (slant, 12)):
            common = np.square(asymmetry.mean(axis=0)).sum()
            total = np.square(asymmetry).sum(axis=1).mean() + 1e-12
            if common / total > 0.03 + tolerance / len(images):
                return False
    return True


def select_color_jitter(x: Array, y: Array) -> float:
    """Return a jitter below the relative spread of brightness, contrast and saturation in a class.

    A larger one could erase the difference between classes, as between dark and bright exposures.
    """
    gray = x.mean(axis=-1, keepdims=True, dtype="float32")
    axes = (1, 2, 3)
    statistics = np.column_stack([gray.mean(axes), gray.std(axes), np.abs(x - gray).mean(axes)])
    class_means = pd.DataFrame(statistics).groupby(y).transform("mean").to_numpy()
    spreads, sizes = (statistics - class_means).std(axis=0), np.abs(statistics).mean(axis=0)
    is_present = sizes > 1e-6 * sizes.max()  # Gray images have no saturation.
    ratios = spreads[is_present] / sizes[is_present]
    return round(float(ratios.min(initial=_MAX_COLOR_JITTER)), 2)


def build_image_recipe(
    data: Dataset, indices: Array, effort: float = 1.0, epochs: int | None = None
) -> Recipe:
    """Return the recipe for training from scratch on the images `indices`.

    The arithmetic is proportional to `effort`, through the epochs and the squared widths equally.
    """
    sample = indices[:: 1 + len(indices) * data.x[0].size // _SAMPLE_VALUE_COUNT]
    x, y = data.x[sample], data.y[sample]
    flip = data.classes is None or is_flip_invariant(x, y)
    count, side = len(indices), min(data.x.shape[1:3])
    is_small, is_large = count < 4_000, count >= 20_000 and len(data.classes or ()) > 2
    base_epochs = 20 if side < 16 else 44 if is_small else np.clip(1.8e6 / count, 4, 88)
    epochs = epochs or max(1, round(base_epochs * effort**0.5))
    widths = (32, 64, 64) if is_small else (64, 256, 256) if is_large else (32, 96, 128)
    augmentation = Augmentation(shift=0.1, flip=flip, cutout=0.25 * (not is_small))
    is_long = epochs >= _LONG_SCHEDULE_EPOCHS and not is_small
    if data.classes and not is_small:
        augmentation = replace(augmentation, color=select_color_jitter(x, y), mixup=0.3 * is_long)
    return Recipe(
        "fast",
        "small-cnn",
        epochs=epochs,
        batch_size=_select_batch_size(count, 32, 256 if is_large else 128),
        optimizer="muon",
        learning_rate=0.07,
        widths=tuple(16 * round(width * effort**0.25 / 16) for width in widths),
        residual=not is_small,
        schedule="linear",
        weight_averaging=0.3 * is_long,
        keep_best=True,
        evidence=2.0,
        augmentation=augmentation,
        mirror=flip,
    )


def build_fine_tuning_recipe(recipe: Recipe, backbone: str, side: int) -> Recipe:
    return replace(
        recipe,
        backbone=backbone,
        side=side,
        epochs=6,
        batch_size=32,
        optimizer="adamw",
        learning_rate=1e-4,
        weight_decay=0.01,
        widths=(),
        residual=False,
        weight_averaging=0.0,
        augmentation=replace(recipe.augmentation, mixup=0.0),
    )


def build_frozen_recipe(row_count: int, class_count: int, backbone: str, side: int) -> Recipe:
    """Return the recipe that trains an MLP ensemble on a pretrained backbone's cached features."""
    return replace(
        build_vector_recipe(row_count, class_count),
        backbone=backbone,
        side=side,
        frozen=True,
        stacking=False,
        epochs=20,
        learning_rate=1e-3,
        widths=(128,),
        dropout=0.3,
        bins=0,
        gate_speed=0.0,
    )
