"""The stored records of a run, and their migration to the current format."""

import contextlib
import importlib.metadata
import json
import platform
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from keras_risan import __version__
from keras_risan.data.dataset import Dataset
from keras_risan.predictors.pipeline import FORMAT_VERSION
from keras_risan.runs.directory import (
    CONFIG_FILE,
    METRICS_FILE,
    MODEL_FILE,
    PIPELINE_FILE,
    format_resume_command,
    list_version_numbers,
    make_missing_file_error,
)
from keras_risan.runs.migrations import metadata_v1, policy_v1, schema_v1, training_v1
from keras_risan.runs.transaction import SERVING_DIRECTORY, read_committed_file
from keras_risan.utils.errors import RisanError
from keras_risan.utils.files import read_json, report_damaged_file, write_json
from keras_risan.utils.types import Json

_KERAS_CONFIG_ENTRY = "config.json"
_RECORDED_PACKAGES = ("keras", "tensorflow", "jax", "numpy", "scikit-learn", "lightgbm")


def get_package_versions() -> Json:
    versions = {"keras-risan": __version__, "python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def build_config(
    source: Json,
    data: Dataset,
    settings: Json,
    recipe: Json | None,
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
    backend: str | None = None,
) -> Json:
    """Return the content of config.json. `recipe` is None for a model trained elsewhere."""
    return {
        "format_version": FORMAT_VERSION,
        **source,
        "data_hash": data.compute_fingerprint(),
        "classes": None if data.classes is None else list(data.classes),
        "settings": settings,
        "recipe": recipe,
        "backend": backend,
        "versions": get_package_versions(),
        "notes": list(notes),
        "warnings": list(warnings),
    }


def _require_supported_version(version: int, subject: object) -> None:
    if version > FORMAT_VERSION:
        raise RisanError(
            f"{subject} has format version {version}, and keras-risan {__version__} reads up to "
            f"{FORMAT_VERSION}. Upgrade keras-risan."
        )


def _read_committed_json(directory: Path, name: str) -> Json:
    record = json.loads(read_committed_file(directory, name))
    if not isinstance(record, dict):
        raise ValueError(f"{name} is not a JSON object")
    return record


def read_config(directory: Path) -> Json:
    """Return config.json in the current format. "original_format_version" marks a migrated one."""
    if not (directory / CONFIG_FILE).is_file():
        raise RisanError(f"{directory} is not a run directory: it has no {CONFIG_FILE}.")
    with report_damaged_file(directory / CONFIG_FILE):
        config = _read_committed_json(directory, CONFIG_FILE)
        if not isinstance(version := config.get("format_version"), int):
            raise RisanError(
                f"{directory} is not a run directory: its {CONFIG_FILE} has no format_version."
            )
        _require_supported_version(version, directory)
        if version == 1:
            migrated = {"format_version": 2, "original_format_version": 1, "warnings": []}
            config = training_v1.migrate_config(config) | migrated
        return config


def read_metrics(directory: Path) -> Json:
    """Return metrics.json in the current format. Its "policy" is the one in force."""
    with report_damaged_file(directory / METRICS_FILE):
        try:
            metrics = _read_committed_json(directory, METRICS_FILE)
        except FileNotFoundError:
            raise RisanError(
                f"{directory} is not finished. Continue with `{format_resume_command(directory)}`."
            ) from None
        if "guard" not in metrics["policy"]:
            return metrics
        # Format 1 kept only the policy of the latest serving version.
        policy = policy_v1.migrate_policy(metrics["policy"])[0]
        version = max(list_version_numbers(directory / SERVING_DIRECTORY), default=1)
        return metrics | {
            "policy": policy,
            "history": training_v1.migrate_history(metrics["history"]),
            "versions": [{"version": version, "policy": policy}],
            "warnings": [],
        }


def migrate_pipeline_record(record: Json) -> Json:
    """Return a model's "fitted" record in the current format.

    Format 1 stored no score metadata, so "metadata" is None and the predictor supplies it.
    """
    if "format_version" in record:
        _require_supported_version(record["format_version"], "The model")
        return record
    policy, guards = policy_v1.migrate_policy(record["policy"])
    return {key: value for key, value in record.items() if key != "spec"} | {
        "format_version": 2,
        "schema": record["spec"] and schema_v1.migrate_schema(record["spec"]),
        "guards": guards,
        "subgroups": [],
        "policy": policy,
        "metadata": None,
        "predictor": {"kind": "keras"},
    }


def read_pipeline_record(directory: Path) -> Json:
    """Return the schema, guards, policy and predictor records of a run, without loading weights."""
    if (directory / PIPELINE_FILE).exists():
        return migrate_pipeline_record(read_json(directory / PIPELINE_FILE))
    if not (path := directory / MODEL_FILE).exists():
        raise make_missing_file_error(path)
    with report_damaged_file(path), zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read(_KERAS_CONFIG_ENTRY))
        record = migrate_pipeline_record(json.loads(config["config"]["fitted"]))
        metadata = record["metadata"] or metadata_v1.infer_metadata(config, record["classes"])
        return record | {"metadata": metadata}


def write_pipeline_record(record: Json, directory: Path, output_directory: Path) -> None:
    """Copy the model file of the run in `directory`, with `record` instead of its own."""
    if (directory / PIPELINE_FILE).exists():
        write_json(output_directory / PIPELINE_FILE, record)
        return
    with (
        report_damaged_file(directory / MODEL_FILE),
        zipfile.ZipFile(directory / MODEL_FILE) as source,
        zipfile.ZipFile(output_directory / MODEL_FILE, "w") as output,
    ):
        for entry in source.infolist():
            if entry.filename == _KERAS_CONFIG_ENTRY:
                config = json.loads(source.read(entry))
                config["config"]["fitted"] = json.dumps(record)
                output.writestr(entry, json.dumps(config))
            else:
                with source.open(entry) as reader, output.open(entry, "w") as writer:
                    shutil.copyfileobj(reader, writer)
