"""The registry of methods. A method maps `TrainingData` to a model and its out-of-sample scores."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from keras_risan.models.base import AbstainingModel
from keras_risan.models.dac import DAC
from keras_risan.models.gambler import DeepGamblers
from keras_risan.models.mc_dropout import MCDropout
from keras_risan.models.risan import RISAN
from keras_risan.models.sat import SelfAdaptiveTraining
from keras_risan.models.selectivenet import SelectiveNet
from keras_risan.models.softmax import SoftmaxResponse
from keras_risan.training.keras_method import KerasMethod, NetworkBuilder
from keras_risan.training.svm.method import fit_kernel_machine
from keras_risan.training.tabular.stacking import fit_stacked_ensemble
from keras_risan.training.training_data import MethodResult, TrainingData
from keras_risan.utils.errors import RisanError, make_unknown_choice_error

type Method = Callable[[TrainingData], MethodResult]


def _define_method(model_class: type[AbstainingModel], *arguments: Any, **keywords: Any) -> Method:
    return KerasMethod(NetworkBuilder(model_class, *arguments, **keywords))


def _fit_risan(data: TrainingData) -> MethodResult:
    return (fit_stacked_ensemble if data.recipe.stacking else _define_method(RISAN))(data)


METHODS: dict[str, Method] = {
    "risan": _fit_risan,
    "risan-na": _define_method(RISAN, {"auxiliary": False}, "risan-na"),
    "risan-const": _define_method(RISAN, {"auxiliary": False, "band": "constant"}, "risan-const"),
    "risan-separate": _define_method(RISAN, second_backbone="rejection_backbone"),
    "selectivenet": _define_method(SelectiveNet),
    "selectivenet-na": _define_method(SelectiveNet, {"auxiliary": False}),
    "dac": _define_method(DAC),
    "sat": _define_method(SelfAdaptiveTraining),
    "gambler": _define_method(DeepGamblers),
    "softmax": _define_method(SoftmaxResponse),
    "softmax-entropy": _define_method(SoftmaxResponse, {"score": "entropy"}),
    "softmax-margin": _define_method(SoftmaxResponse, {"score": "margin"}),
    "mc-dropout": _define_method(MCDropout),
    "dh-svm": KerasMethod(partial(fit_kernel_machine, "dh-svm"), uses_bins=False),
    "sdr-svm": KerasMethod(partial(fit_kernel_machine, "sdr-svm"), uses_bins=False),
}


def get_default_method(is_regression: bool) -> str:
    return "selectivenet" if is_regression else "risan"


def _get_module_name(module_name: str) -> str:
    """Return the importable name of a module; for a running script, the stem of its file."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(file).stem if module_name == "__main__" and file else module_name


def get_method_name(method: Any) -> str:
    if isinstance(method, str):
        return method
    return f"{_get_module_name(method.__module__)}:{method.__qualname__}"


def find_imported_module(method_name: str) -> Any:
    """Return the module of a "module:name" method if it is already imported, otherwise None."""
    module_name = method_name.partition(":")[0]
    is_running_script = module_name == _get_module_name("__main__")
    return sys.modules.get("__main__" if is_running_script else module_name)


def find_method(method: Any) -> Method:
    """Return the method for a registered name, "module:name", a model class or a function."""
    if isinstance(method, str) and ":" in method:
        module_name, _, name = method.partition(":")
        try:
            method = getattr(
                find_imported_module(method) or importlib.import_module(module_name), name
            )
        except (ImportError, AttributeError) as error:
            raise RisanError(
                f"Cannot import `method={method!r}`: {error}. Check PYTHONPATH."
            ) from error
    if isinstance(method, str):
        if method not in METHODS:
            raise make_unknown_choice_error("method", method, METHODS)
        return METHODS[method]
    return _define_method(method) if isinstance(method, type) else KerasMethod(method)
