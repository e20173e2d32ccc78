"""Choose what the paper leaves open for Fig. 1: dropout, the rejection head and f's initial bias.

Prints the raw rule's 0-d-1 risk for the paper recipe, and for each change of one setting. With no
argument, it trains on five samples of the sine data at Fig. 3's cost, and tests on 5,000 fresh
rows. With the name of a table and its directory, it cross-validates within the training rows of
the default split, and averages over three costs.

python benchmarks/constant_band.py [ilpd DIRECTORY]
"""

import sys
from typing import Any

import numpy as np

from keras_risan.data.builtin import make_sine
from keras_risan.experiments.cross_validation import (
    cross_validate_raw_rule,
    fit_constant_band_networks,
)
from keras_risan.experiments.fits import create_plan
from keras_risan.training.paper_recipes import PAPER_RECIPES
from keras_risan.training.recipe import Recipe

TABLE_COSTS, SINE_COSTS = np.array([0.05, 0.25, 0.45]), np.array([0.25])
SAMPLE_COUNT = 5
CANDIDATES = {
    "prior_gain": [0.0, 1.0, 2.0, 3.0],
    "dropout": [0.1, 0.3, 0.5, 0.7],
    "rejection_hidden": [(64,), (64, 64)],
}


def decide_sine(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    (x, y), (x_test, y_test) = make_sine(1_000 * SAMPLE_COUNT, seed=3), make_sine(5_000, seed=2)
    member_indices = np.split(np.arange(len(x)), SAMPLE_COUNT)
    costs = SINE_COSTS.repeat(SAMPLE_COUNT)
    model = fit_constant_band_networks(x, (y > 0) * 1, member_indices, costs, recipe, 0)
    outputs = model.compute_outputs(np.repeat(x_test[:, None], SAMPLE_COUNT, axis=1))
    is_error, abstain = outputs["f"] * y_test[:, None] < 0, outputs["margin"][..., 0] <= 0
    return is_error.reshape(1, -1), abstain.reshape(1, -1)


def decide_table(recipe: Recipe, name: str, directory: str) -> tuple[np.ndarray, np.ndarray]:
    plan = create_plan(name, {"data_dir": directory})
    indices = plan.split.development
    folds = plan.split.folds[indices] % 5
    return cross_validate_raw_rule(plan.data.take(indices), folds, TABLE_COSTS, recipe, 0)


def list_candidates(recipe: Recipe) -> list[dict[str, Any]]:
    default = {"dropout": recipe.dropout, "prior_gain": 0.0, **recipe.methods["risan-const"]}
    changes = [default | {name: value} for name in CANDIDATES for value in CANDIDATES[name]]
    return [default, *(settings for settings in changes if settings != default)]


def main(name: str = "sine", directory: str = "") -> None:
    costs = TABLE_COSTS if directory else SINE_COSTS
    for settings in list_candidates(PAPER_RECIPES[name]):
        arguments = dict(settings)
        methods = {**PAPER_RECIPES[name].methods, "risan-const": arguments}
        overrides = {"dropout": arguments.pop("dropout"), "methods": methods}
        recipe = PAPER_RECIPES[name].with_overrides(overrides)
        is_error, abstain = (
            decide_table(recipe, name, directory) if directory else decide_sine(recipe)
        )
        risk, rejected = np.where(abstain, costs[:, None], is_error).mean(), abstain.mean(axis=1)
        print(f"{settings}: risk {risk:.4f}; rejected {rejected.round(3)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
