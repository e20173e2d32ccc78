"""Selective classification: classifiers that abstain when a mistake would cost more than a review.

The names in `__init__.pyi` are imported on first use, because importing Keras takes seconds.
"""

import importlib

import lazy_loader

from keras_risan.backend import lazy_registration as _lazy_registration

__version__ = "0.2.0"
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "backbones":  # lazy_loader finds only direct submodules.
        return importlib.import_module(f"{__name__}.models.backbones")
    return _import_name(name)


_lazy_registration.register_on_keras_import()
