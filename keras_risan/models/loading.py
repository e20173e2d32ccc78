"""Loading of `.keras` and legacy HDF5 files, without running code from them."""

import json
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_risan.utils.errors import RisanError, format_names
from keras_risan.utils.files import report_damaged_file
from keras_risan.utils.types import Json, PathLike

HDF5_SUFFIXES = (".h5", ".hdf5")
MODEL_SUFFIXES = (".keras", *HDF5_SUFFIXES)


def _iterate_objects(config: Any) -> Iterator[Json]:
    """Yield every serialized Keras object in `config`."""
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from _iterate_objects(item)


def _reject_lambdas(config: Any, subject: object) -> None:
    """Raise if `config` holds the bytecode of a Python lambda, which safe mode refuses to run."""
    if any(item["class_name"] == "__lambda__" for item in _iterate_objects(config)):
        raise RisanError(
            f"{subject} contains a Python lambda, as in a Lambda layer, which cannot be loaded "
            "without running code from the file. Replace it with a built-in layer such as Rescaling, "
            "or with a function decorated with keras.saving.register_keras_serializable()."
        )


def require_reloadable(model: keras.Model) -> None:
    """Raise a `RisanError` if `load_model` could not restore `model` once it is saved."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Keras warns about each lambda.
            config = keras.saving.serialize_keras_object(model)
        config.pop("compile_config", None)
        _reject_lambdas(config, "The model")
        keras.saving.deserialize_keras_object(config, safe_mode=True)
    except RisanError:
        raise
    except (TypeError, ValueError, NotImplementedError) as error:
        raise RisanError(
            f"The model could not be reloaded after saving: {_get_root_cause(error)} Decorate each "
            "custom class and function with keras.saving.register_keras_serializable()."
        ) from error


def _get_root_cause(error: BaseException) -> str:
    """Return the first line of the innermost error; Keras's outer ones print whole configs."""
    while isinstance(inner := error.__cause__ or error.__context__, TypeError | ValueError):
        error = inner
    return (str(error).strip() or type(error).__name__).splitlines()[0][:250]


def _read_config(path: Path) -> Json:
    with report_damaged_file(path), zipfile.ZipFile(path) as archive:
        return dict(json.loads(archive.read("config.json")))


def _find_unregistered_names(config: Json) -> list[str]:
    names = {
        item["registered_name"]
        for item in _iterate_objects(config)
        if item.get("registered_name") and not str(item.get("module")).startswith("keras.")
    }
    return sorted(name for name in names if keras.saving.get_registered_object(name) is None)


def _load_hdf5(path: Path) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (TypeError, ValueError, OSError, KeyError) as error:
        raise RisanError(
            f"Cannot load the legacy HDF5 file {path}: {_get_root_cause(error)} Load it where it was "
            "trained, and convert it with model.save('model.keras')."
        ) from error


def load_model(path: PathLike) -> Any:
    """Load a Keras model, uncompiled and in safe mode.

    Raises:
        RisanError: If the file is missing or damaged, or needs code that is not imported.
    """
    path = Path(path)
    if not path.is_file():
        raise RisanError(f"The model file {path} does not exist.")
    if path.suffix in HDF5_SUFFIXES:
        return _load_hdf5(path)
    config = _read_config(path)
    config.pop("compile_config", None)
    _reject_lambdas(config, path)
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (TypeError, ValueError, OSError, KeyError, zipfile.BadZipFile) as error:
        with report_damaged_file(path), zipfile.ZipFile(path) as archive:
            if name := archive.testzip():
                raise zipfile.BadZipFile(name) from error
        remedy = ""
        if names := _find_unregistered_names(config):
            remedy = (
                f" Import the module that registers {format_names(names)} first: "
                "risan COMMAND --import MODULE."
            )
        raise RisanError(f"Cannot load {path}: {_get_root_cause(error)}{remedy}") from error
