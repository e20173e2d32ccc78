"""The scripts in models/, training/ and gradcam/, at a tiny size."""

import importlib
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from support.synthetic import make_patch_images
from support.tasks import IMAGES, build_method_model, describe_layers, make_task
from support.training import raise_in_epoch

import keras_risan as kr
from keras_risan.cli import main as cli_main
from keras_risan.cli.parser import build_parser
from keras_risan.training.paper_recipes import PAPER_RECIPES

ROOT = Path(__file__).parents[2]
TINY = "--dataset images.npz --set width_multiplier=0.03125 --set widths=[4] --epochs 2 --out run"


@pytest.fixture
def run_script(monkeypatch):
    x, y, _ = make_patch_images(40)
    np.savez("images.npz", x=x, y=y)
    monkeypatch.syspath_prepend(ROOT / "models")

    def run_main(path, arguments=""):
        monkeypatch.setattr(sys, "argv", [path, *arguments.split()])
        with pytest.raises(SystemExit) as exit_info:
            runpy.run_path(str(ROOT / path), run_name="__main__")
        return exit_info.value.code

    return run_main


@pytest.mark.parametrize(
    ("script", "dataset", "method", "class_count"),
    [
        ("cifar10_vgg_selectivenet", "cifar10", "selectivenet", 10),
        ("cifar10_vgg_risan", "cifar", "risan", 2),
        ("catsdogs_vgg_risan", "cats-vs-dogs", "risan", 2),
    ],
)
def test_script_builds_the_model_of_its_recipe(monkeypatch, script, dataset, method, class_count):
    monkeypatch.syspath_prepend(ROOT / "models")
    recipe = PAPER_RECIPES[dataset].with_overrides({"width_multiplier": 1 / 16})
    task = make_task(recipe, class_count)
    actual, expected = (
        importlib.import_module(script).fit_model(task),
        build_method_model(method, task),
    )
    names = [name for name, value in vars(expected).items() if isinstance(value, keras.Sequential)]
    for name in names:
        assert describe_layers(getattr(actual, name)) == describe_layers(getattr(expected, name))
        getattr(actual, name).set_weights(getattr(expected, name).get_weights())
    y, weights = np.arange(8, dtype="int32") % 2, np.ones(8, "float32")
    losses = [
        float(model.objective(y, model(IMAGES), weights, False)) for model in (actual, expected)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    outputs = {id(variable) for variable in expected.get_output_variables()}
    decays = {4: recipe.weight_decay, 2: recipe.dense_decay, 1: 0}
    penalty = sum(
        decays[variable.ndim] * np.square(variable).sum()
        for variable in expected.trainable_variables
        if id(variable) not in outputs
    )
    assert float(sum(actual.losses)) == pytest.approx(penalty, rel=1e-5)


@pytest.mark.parametrize(
    ("script", "dataset"),
    [
        ("svhn_vgg_selectivenet", "svhn"),
        ("catsdogs_vgg_selectivenet", "cats-vs-dogs"),
        ("catsdogs_vgg_risan", "cats-vs-dogs"),
    ],
)
def test_derived_script_selects_its_data_set(run_script, monkeypatch, script, dataset):
    monkeypatch.setattr(cli_main, "_run_command", lambda a: build_parser().parse_args(a).dataset)
    assert run_script(f"models/{script}.py") == dataset


def test_selectivenet_script_writes_a_run_that_loads_without_it(run_script):
    assert run_script("models/cifar10_vgg_selectivenet.py", TINY) == 0
    assert type(keras.saving.load_model("run/model.keras")) is kr.SelectiveNet


def test_risan_script_resumes_with_the_printed_command(run_script, run_cli, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        raise_in_epoch(patch, 2, KeyboardInterrupt())
        assert run_script("models/cifar10_vgg_risan.py", TINY) == 130
    command = capsys.readouterr().err.partition("Continue with: risan ")[2]
    del sys.modules["cifar10_vgg_risan"]
    assert "Resuming after epoch 1" in run_cli(*command.split()).out
    assert kr.load("run").model.joint


@pytest.mark.parametrize("name", ["table_mlp_risan", "sequence_gru_risan"])
def test_plain_keras_script_learns(name):
    namespace = runpy.run_path(str(ROOT / "models" / f"{name}.py"))
    model = keras.saving.load_model(f"runs/{name}.keras")
    assert np.mean(model.predict(namespace["x"])["best_guess"] == namespace["y"]) > 0.85


def test_train_risan_runs_the_paper_recipe(run_script):
    # A small backbone under the paper's heads and schedule; tracing VGG-16 again is slow.
    arguments = f"{TINY} --recipe paper --backbone small-cnn --d 0.1"
    assert run_script("training/train_risan.py", arguments) == 0
    assert {"mean_abs_f", "mean_rho", "plateau_loss"} <= kr.load("run").metrics["history"][0].keys()


def test_separate_networks_are_trained_and_explained(run_script):
    assert run_script("gradcam/train_separate_networks.py", TINY) == 0
    assert kr.load("run").model.rejection_backbone is not None
    assert run_script("gradcam/explain.py", "run --out maps") == 0
    assert list(Path("maps").glob("*.png"))


def test_train_selectivenet_tabulates_several_coverages(run_script):
    arguments = "--coverage 1,0.5 --epochs 3 --set members=2 --out out"
    assert run_script("training/train_selectivenet.py", arguments) == 0
    table = pd.read_csv("out/coverages.csv", index_col="coverage")
    assert list(table) == ["selectivenet", "softmax", "mc-dropout"]
    assert table["selectivenet"][1] == pytest.approx(
        kr.load("out/coverage-1").metrics["test"]["always_answer"]
    )
