import inspect

import pytest

import keras_risan as kr
from keras_risan.cli.options import OPTIONS, rewrite_parameters
from keras_risan.cli.parser import COMMANDS, build_parser
from keras_risan.data.builtin import LOADERS
from keras_risan.training.methods import METHODS


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`max_error` is too low", "--max-error is too low"),
        ('use `rule="raw"`.', "use --rule raw."),
        ("`columns={'due date': 'date-dmy'}`", "--column 'due date=date-dmy'"),
        ("`overrides={'learning_rate': 0.01}`", "--set learning_rate=0.01"),
        ("`classes=['a', 'b']` `fine_tune=True`", "--classes a,b --fine-tune"),
        ("`gamma` and `risan export`", "`gamma` and `risan export`"),
    ],
)
def test_parameters_are_rewritten_as_flags(message, expected):
    assert rewrite_parameters(message) == expected


def test_values_are_parsed():
    arguments = "train --d 0.1,0.2 --column a=b=id --column c=ignore --set widths=[8] --set x=y"
    parsed = build_parser().parse_args(arguments.split())
    assert parsed.d == [0.1, 0.2]
    assert parsed.columns == {"a=b": "id", "c": "ignore"}
    assert parsed.overrides == {"widths": [8], "x": "y"}


@pytest.mark.parametrize("name", ["train", "calibrate", "compare", "audit", "predict", "evaluate"])
def test_every_option_is_a_python_parameter(name):
    function = getattr(kr.Run if name in ("predict", "evaluate") else kr, name)
    options = {*COMMANDS[name].options, *COMMANDS[name].descriptions} - {"resume", "json", "out"}
    assert options <= inspect.signature(function).parameters.keys()


def test_help_lists_every_method_and_data_set():
    assert all(method in OPTIONS["method"].help for method in METHODS)
    assert all(name in OPTIONS["dataset"].help for name in LOADERS)
