"""The `TrainingPlan`: the data, its split and the recipe, all fixed before training."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from keras_risan.data import sources
from keras_risan.data.dataset import Dataset
from keras_risan.data.splits import CERTIFICATION_SHARE, Split, flip_labels, split_dataset
from keras_risan.models.pretrained import get_default_image_size
from keras_risan.selection.calibration import find_subgroup_index
from keras_risan.selection.risk_control import require_certifiable
from keras_risan.training.methods import find_method, get_default_method
from keras_risan.training.recipe import Recipe
from keras_risan.training.recipes import CUSTOM_BACKBONE, IMAGE_BACKBONES, select_recipe
from keras_risan.training.settings import Settings
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.errors import make_parameter_error


def load_training_data(source: sources.Source, settings: Settings) -> Dataset:
    """Read `source`; image files are read at the size that a pretrained backbone expects."""
    options, backbone = settings.read_options, settings.backbone
    is_pretrained = isinstance(backbone, str) and backbone not in (
        "mlp",
        CUSTOM_BACKBONE,
        *IMAGE_BACKBONES,
    )
    if is_pretrained and options.image_size is None:
        options = replace(options, image_size=get_default_image_size(backbone))
    return sources.load_dataset(source, options)


def corrupt_labels(data: Dataset, split: Split, settings: Settings) -> Dataset:
    """Return `data` with `settings.flip_labels` of the non-test labels changed."""
    if not settings.flip_labels:
        return data
    if not data.classes:
        raise make_parameter_error("flip_labels", "0 for a continuous target", settings.flip_labels)
    indices = np.append(split.development, split.certification)
    y = flip_labels(data.y, indices, settings.flip_labels, len(data.classes), settings.seed)
    return replace(data, y=y)


@dataclass(frozen=True)
class TrainingPlan:
    """`data` holds the labels as training sees them, after any requested corruption."""

    data: Dataset
    split: Split
    recipe: Recipe
    settings: Settings

    @classmethod
    def create(
        cls, data: Dataset, settings: Settings, builtin_name: str | None = None, test: bool = True
    ) -> Self:
        """Validate `settings` against `data`, split it, and select the recipe."""
        point = settings.point.resolve(data.classes)
        for d in settings.band_costs:
            replace(point, d=d).resolve(data.classes)
        method = settings.method or get_default_method(is_regression=not data.classes)
        find_method(method)
        settings = replace(settings, point=point, method=method)
        data, split = split_dataset(
            data, settings.seed, test, CERTIFICATION_SHARE * bool(point.rate)
        )
        data = corrupt_labels(data, split, settings)
        if point.rate and data.classes:
            # The first check reports the total that is needed, and the second is exact.
            indices = split.certification
            share = max(len(indices), 1) / len(data)
            require_certifiable(point, data.y, split.groups, data.classes, share)
            require_certifiable(point, data.y[indices], split.groups[indices], data.classes)
        find_subgroup_index(point.per, [column.name for column in data.schema.features])
        recipe = select_recipe(data, split.development, settings, builtin_name)
        return cls(data, split, recipe, settings)

    def build_training_data(self, checkpoint: Path | None = None) -> TrainingData:
        data, settings = self.data, self.settings
        overrides = settings.overrides.items()
        return TrainingData(
            data.x,
            data.y,
            data.classes,
            data.schema,
            self.split,
            self.recipe,
            settings.point,
            settings.band_costs,
            settings.seed,
            {name: value for name, value in overrides if name not in vars(self.recipe)},
            checkpoint,
            None if isinstance(settings.backbone, str) else settings.backbone,
            settings.callbacks,
            settings.devices,
        )
