"""Selection of the recipe for a data set and the user's settings."""

from dataclasses import replace

from keras_risan.data.dataset import Dataset
from keras_risan.models.pretrained import get_default_image_size
from keras_risan.training import fast_recipes
from keras_risan.training.paper_recipes import GENERAL_PAPER_RECIPES, PAPER_RECIPES
from keras_risan.training.recipe import Augmentation, Recipe
from keras_risan.training.settings import Settings
from keras_risan.training.tabular.recipe import adapt_recipe_for_stacking
from keras_risan.utils.errors import make_parameter_error
from keras_risan.utils.types import Array

IMAGE_BACKBONES = ("small-cnn", "vgg16")
CUSTOM_BACKBONE = "custom"
_FEW_IMAGES = 2_000


def _select_base_recipe(
    data: Dataset, indices: Array, settings: Settings, builtin_name: str | None
) -> Recipe:
    is_image = data.schema.kind == "image"
    has_paper_default = builtin_name in PAPER_RECIPES and settings.backbone is None
    if (settings.recipe or ("paper" if has_paper_default else "fast")) == "paper":
        kind = "image" if is_image else "classification" if data.classes else "regression"
        return PAPER_RECIPES.get(builtin_name or "", GENERAL_PAPER_RECIPES[kind])
    if is_image:
        epochs = settings.epochs or settings.overrides.get("epochs")
        return fast_recipes.build_image_recipe(data, indices, settings.effort, epochs)
    return fast_recipes.build_vector_recipe(len(indices), len(data.classes or ()))


def _apply_custom_backbone(recipe: Recipe) -> Recipe:
    recipe = replace(recipe, backbone=CUSTOM_BACKBONE, widths=(), stacking=False)
    if recipe.name == "paper":
        return recipe
    # Muon's fixed kernel norm and the ensemble's member axis suit only the built-in networks.
    return replace(
        recipe, optimizer="adamw", learning_rate=2e-3, weight_decay=0.01, members=None, bins=0
    )


def _apply_backbone(recipe: Recipe, data: Dataset, row_count: int, settings: Settings) -> Recipe:
    backbone = settings.backbone
    if backbone in (None, recipe.backbone):
        return recipe
    if not isinstance(backbone, str) or backbone == CUSTOM_BACKBONE:
        return _apply_custom_backbone(recipe)
    if data.schema.kind != "image":
        has_text = any(column.width > 1 for column in data.schema.features)
        if backbone in IMAGE_BACKBONES or not has_text:
            raise make_parameter_error("backbone", "'mlp' for a table without text", backbone)
        return replace(recipe, text_backbone=backbone)
    if backbone == "mlp":
        raise make_parameter_error("backbone", "an image backbone for images", backbone)
    if backbone in IMAGE_BACKBONES:
        return replace(recipe, backbone=backbone, widths=recipe.widths or (32, 96, 128))
    side = settings.read_options.image_size or get_default_image_size(backbone)
    if settings.fine_tune:
        return fast_recipes.build_fine_tuning_recipe(recipe, backbone, side)
    return fast_recipes.build_frozen_recipe(row_count, len(data.classes or ()), backbone, side)


def select_recipe(
    data: Dataset, indices: Array, settings: Settings, builtin_name: str | None = None
) -> Recipe:
    """Return the recipe for training on the rows `indices`, with the user's overrides applied."""
    recipe = _select_base_recipe(data, indices, settings, builtin_name)
    recipe = _apply_backbone(recipe, data, len(indices), settings)
    if settings.effort != 1 and recipe.backbone != "small-cnn":
        constraint = "omitted unless `recipe='fast'` trains on images from scratch"
        raise make_parameter_error("effort", constraint, settings.effort)
    fields = {name: value for name, value in settings.overrides.items() if name in vars(recipe)}
    # Model arguments and Keras callbacks apply only to a network that Keras trains.
    needs_keras = (
        len(fields) < len(settings.overrides) or settings.callbacks or settings.devices > 1
    )
    if settings.method != "risan" or needs_keras:
        recipe = replace(recipe, stacking=False)
    if not fields.pop("stacking", True):
        recipe = replace(recipe, stacking=False)
    if recipe.stacking:
        recipe = adapt_recipe_for_stacking(recipe, len(indices), len(data.classes or ()))
    if settings.epochs:
        fields["epochs"] = settings.epochs
    if settings.augment == "none":
        fields |= {"augmentation": Augmentation(), "mirror": False}
    recipe = recipe.with_overrides(fields)
    if recipe.text_backbone and not recipe.stacking:
        constraint = "omitted unless the default method and recipe classify the text"
        raise make_parameter_error("backbone", constraint, recipe.text_backbone)
    return recipe


def describe_recipe(recipe: Recipe, data: Dataset) -> str:
    if recipe.stacking:
        return f"{recipe.name} recipe: a cross-fitted, stacked ensemble."
    members = f"{recipe.members} x " * bool(recipe.members and not recipe.frozen)
    text = f"{recipe.name} recipe: {members}{recipe.backbone}, {recipe.epochs} epochs."
    if data.schema.kind != "image":
        return text
    text += f" Augmentation: {recipe.augmentation}."
    is_photo = data.schema.resize and min(data.schema.shape[:2]) > 8
    if is_photo and len(data) < _FEW_IMAGES and recipe.backbone in IMAGE_BACKBONES:
        text += " With so few images, the pretrained `backbone='resnet18'` is usually far better."
    return text
