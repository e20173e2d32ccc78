"""Storing a `TrainingPlan` in a run directory, and restoring it for resuming or auditing."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from keras_risan.data import sources
from keras_risan.data.dataset import Dataset
from keras_risan.data.splits import CERTIFICATION_SHARE, Split
from keras_risan.inputs.schema import InputSchema
from keras_risan.models.loading import load_model
from keras_risan.runs.directory import CONFIG_FILE, format_resume_command
from keras_risan.runs.format import build_config
from keras_risan.runs.migrations.split_v1 import restore_format_1_split
from keras_risan.training.methods import find_imported_module, get_method_name
from keras_risan.training.plan import TrainingPlan, corrupt_labels, load_training_data
from keras_risan.training.recipe import Recipe
from keras_risan.training.recipes import CUSTOM_BACKBONE
from keras_risan.training.settings import Settings
from keras_risan.utils.errors import RisanError
from keras_risan.utils.files import report_damaged_file, write_atomically, write_json
from keras_risan.utils.types import Json

CHECKPOINT_FILE, SPLIT_FILE, BACKBONE_FILE = "checkpoint.npz", "split.npz", "backbone.keras"


def write_plan(directory: Path, source: Json, plan: TrainingPlan) -> Json:
    """Write the split, any custom backbone and the configuration, and return the last."""
    data, settings = plan.data, plan.settings
    method = get_method_name(settings.method)
    config = build_config(
        source,
        data,
        replace(settings, method=method).to_json(),
        plan.recipe.to_json(),
        data.notes,
        data.warnings,
        keras.config.backend(),
    )
    config["schema"] = data.schema.to_json()
    if ":" in method and (file := getattr(find_imported_module(method), "__file__", None)):
        config["method_file"] = os.path.abspath(file)
    with write_atomically(directory / SPLIT_FILE) as partial:
        times: Json = {} if data.times is None else {"times": data.times}
        np.savez_compressed(partial, **vars(plan.split), **times)
    if plan.recipe.backbone == CUSTOM_BACKBONE:
        with write_atomically(directory / BACKBONE_FILE) as partial:
            backbone = settings.backbone
            (backbone if isinstance(backbone, keras.Model) else keras.Sequential([backbone])).save(
                partial
            )
    write_json(directory / CONFIG_FILE, config)
    return config


def format_import_flag(config: Json) -> str:
    """Return the `--import` flag that the run's method needs, with a leading space, or ""."""
    module, is_custom, _ = config["settings"]["method"].partition(":")
    name = module if "." in module else config.get("method_file", module)
    return f" --import {shlex.quote(name)}" if is_custom else ""


def _restore_settings(directory: Path, config: Json) -> Settings:
    settings = Settings.from_json(config["settings"])
    if ":" in settings.method and find_imported_module(settings.method) is None:
        raise RisanError(
            f"The run uses the custom method {settings.method!r}, and a run never imports code by "
            f"itself. If you trust that code, import it first, as in "
            f"`{format_resume_command(directory)}{format_import_flag(config)}`."
        )
    if settings.backbone == CUSTOM_BACKBONE:
        return replace(settings, backbone=load_model(directory / BACKBONE_FILE))
    return settings


def _restore_format_1_data(
    source: sources.Source, config: Json, settings: Settings
) -> tuple[Dataset, Split] | None:
    """Return the rows and split of a run that stored neither, if they can be reproduced."""
    options = replace(settings.read_options, split_by=settings.read_options.split_by or "none")
    data = load_training_data(source, replace(settings, read_options=options))
    if text := {column.name: "ignore" for column in data.schema.features if column.width > 1}:
        options = replace(options, columns={**options.columns, **text})
        data = load_training_data(source, replace(settings, read_options=options))
    share = CERTIFICATION_SHARE * bool(settings.point.rate)
    if data.times is not None:
        return None
    split = restore_format_1_split(data, settings.seed, share)
    data = corrupt_labels(data, split, settings)
    return (data, split) if data.compute_fingerprint() == config["data_hash"] else None


def restore_plan(
    directory: Path, config: Json, dataset: sources.Source = None
) -> TrainingPlan | None:
    """Return the plan of a run, without inferring its schema or its split again.

    Returns:
        The plan, or None for a format-1 run whose data no longer encodes to the same values.

    Raises:
        RisanError: If the data is unavailable or has changed.
    """
    if config["recipe"] is None:
        raise RisanError("This run wraps a classifier that was trained elsewhere.")
    if dataset is None and config["dataset"] is None:
        raise RisanError("This run was trained on data in memory. Pass that data as `dataset`.")
    source = config["dataset"] if dataset is None else dataset
    settings, recipe = _restore_settings(directory, config), Recipe.from_json(config["recipe"])
    if "schema" not in config:
        restored = _restore_format_1_data(source, config, settings)
        return restored and TrainingPlan(*restored, recipe, settings)
    with report_damaged_file(path := directory / SPLIT_FILE), np.load(path) as file:
        arrays = dict(file)
        times, split = arrays.pop("times", None), Split(**arrays)
    schema = InputSchema.from_json(config["schema"])
    data = sources.load_dataset(source, settings.read_options, schema, config["classes"])
    if len(data) == len(split.groups):
        data = corrupt_labels(replace(data, times=times), split, settings)
    if data.compute_fingerprint() != config["data_hash"]:
        raise RisanError(
            f"{config['name']} has changed since this run began. Restore it, or start a new run."
        )
    return TrainingPlan(data, split, recipe, settings)
