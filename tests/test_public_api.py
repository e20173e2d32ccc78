import inspect
import re
from pathlib import Path

import pytest

import keras_risan as kr
from keras_risan.backend.lazy_registration import REGISTERED_CLASSES

PACKAGE = Path(kr.__file__).parent
PUBLIC_NAMES = """
AbstainingModel CostRisk Coverage DAC DeepGamblers DoubleSigmoidLoss ExistingClassifier GuaranteeError
KernelMachine MCDropout OperatingPoint RISAN RISANClassifier Recipe RisanError Run SelectiveNet
SelectiveRisk SelfAdaptiveTraining SoftmaxResponse Task audit backbones calibrate compare cost_scorer
double_sigmoid explain load losses metrics plots resume rollback theory train
"""


def test_public_names_are_pinned():
    assert sorted(kr.__all__) == PUBLIC_NAMES.split()


@pytest.mark.parametrize("name", kr.__all__)
def test_public_name_has_a_docstring(name):
    assert getattr(kr, name).__doc__


@pytest.mark.parametrize("name", ["train", "calibrate", "compare", "explain", "audit", "rollback"])
def test_entry_point_documents_explicit_parameters(name):
    function = getattr(kr, name)
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert re.search(rf"\b{parameter.name}[:,]", function.__doc__), parameter.name


def test_every_registered_class_has_a_placeholder():
    modules = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for path in PACKAGE.rglob("*.py")
        if re.search(r"^@.*register.*serializable", path.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert modules == REGISTERED_CLASSES.keys()
