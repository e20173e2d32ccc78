"""Importing Keras without its log noise, and the user's own modules."""

import contextlib
import gc
import importlib
import importlib.abc
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_risan.utils.errors import RisanError

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"


@contextlib.contextmanager
def _suppress_import_output() -> Iterator[None]:
    """TensorFlow writes its first log lines to descriptor 2 before it reads any setting."""
    stderr = os.dup(2)
    with open(os.devnull, "w") as devnull:
        os.dup2(devnull.fileno(), 2)
    gc.disable()  # Repeated collections over the new objects would double the import time.
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        os.dup2(stderr, 2)
        os.close(stderr)
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)


class _QuietLoader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        with _suppress_import_output():
            self.loader.exec_module(module)


class _QuietFinder(importlib.abc.MetaPathFinder):
    """Wraps the first import of Keras or TensorFlow, which many commands never reach."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in ("keras", "tensorflow"):
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is not None:
            spec.loader = _QuietLoader(spec.loader)
        return spec


def silence_keras_import() -> None:
    if os.environ.get(_LOG_LEVEL, "1") == "1":  # A parent that imported TensorFlow passes on "1".
        os.environ[_LOG_LEVEL] = "3"
    if "keras" not in sys.modules and not any(isinstance(f, _QuietFinder) for f in sys.meta_path):
        sys.meta_path.insert(0, _QuietFinder())


def import_user_module(name: str) -> None:
    """Import a module by its name, or by the path of its `.py` file."""
    if name.endswith(".py"):
        sys.path.append(str(Path(name).resolve().parent))
    try:
        importlib.import_module(Path(name).stem if name.endswith(".py") else name)
    except ImportError as error:
        raise RisanError(f"Cannot import {name!r}: {error}. Check PYTHONPATH.") from error
