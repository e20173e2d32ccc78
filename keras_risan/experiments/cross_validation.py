"""Cross-validation over many rejection costs, for RISAN's Fig. 4."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_risan.data.dataset import Dataset
from keras_risan.data.splits import FOLD_COUNT, Split, assign_folds, compute_linked_groups
from keras_risan.experiments.fits import create_plan
from keras_risan.models import backbones
from keras_risan.models.layers.table_features import TableFeatures
from keras_risan.models.risan import RISAN
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.training.cross_fitting import compute_member_scores
from keras_risan.training.fitting import fit_plan, use_random_seed
from keras_risan.training.plan import TrainingPlan
from keras_risan.training.recipe import Recipe
from keras_risan.training.svm.method import load_solver
from keras_risan.training.svm.solver import Solver, compute_squared_distances
from keras_risan.training.trainer import Trainer
from keras_risan.utils.types import Array, Json

_SELECTION_COST = 0.25
type Outcomes = tuple[Array, Array]  # The error mask and the abstention mask, each (costs, rows).


def draw_folds(data: Dataset, seed: int) -> Array:
    groups, rng = compute_linked_groups(data), np.random.default_rng(seed)
    return assign_folds(data, groups, np.arange(len(data)), FOLD_COUNT, rng)


def _standardize(data: Dataset, is_training: Array) -> Array:
    return np.asarray(TableFeatures.fit(data.x[is_training], data.schema.features)(data.x))


def fit_constant_band_networks(
    x: Array,
    y: Array,
    member_indices: Sequence[Array],
    costs: Sequence[float],
    recipe: Recipe,
    seed: int,
) -> RISAN:
    """Fit Fig. 1's network once per entry of `member_indices` and `costs`, vectorized as members."""
    count = len(member_indices)
    arguments = {**recipe.methods["RISAN"], **recipe.methods["risan-const"]}
    with use_random_seed(seed):
        backbone = backbones.mlp(recipe.widths, count, recipe.dropout, recipe.batch_norm)
        model = RISAN(
            backbone,
            [[d] for d in costs],
            band="constant",
            auxiliary=False,
            classes=2,
            members=count,
            **arguments,
        )
        Trainer(x, y, member_indices, (), recipe, seed).fit(model)
    return model


def cross_validate_raw_rule(
    data: Dataset, folds: Array, costs: Sequence[float], recipe: Recipe, seed: int
) -> Outcomes:
    """Train every fold and cost in one model, and decide by `|f| > rho`."""
    test_masks = [folds == fold for fold in np.unique(folds)]
    # One copy of the table per fold, standardized without its test rows.
    copies = [_standardize(data, ~mask) for mask in test_masks]
    width = max(copy.shape[1] for copy in copies)
    x = np.concatenate([np.pad(copy, ((0, 0), (0, width - copy.shape[1]))) for copy in copies])
    y = np.tile(data.y, len(test_masks))
    training, test = (
        [
            np.flatnonzero(mask == is_test) + index * len(data)
            for index, mask in enumerate(test_masks)
        ]
        * len(costs)
        for is_test in (False, True)
    )
    member_costs = np.repeat(costs, len(test_masks)).tolist()
    model = fit_constant_band_networks(x, y, training, member_costs, recipe, seed)
    decisions = model.policy.decide(compute_member_scores(model, x, test))
    is_error = decisions.guess != y[np.concatenate(test)]
    return is_error.reshape(len(costs), -1), decisions.abstain.reshape(len(costs), -1)


def cross_validate_calibrated(plan: TrainingPlan, folds: Array, costs: Sequence[float]) -> Outcomes:
    """Train once per fold, and calibrate a policy for each cost."""
    data, groups, outcomes = plan.data, plan.split.groups, []
    settings = replace(plan.settings, point=OperatingPoint(d=costs[0]), band_costs=costs)
    for fold in np.unique(folds):
        development, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        inner, rng = np.full(len(data), -1), np.random.default_rng(settings.seed)
        inner[development] = assign_folds(data, groups, development, FOLD_COUNT, rng)
        split = Split(development, inner, np.flatnonzero(inner == 0), test[:0], test, groups)
        result = fit_plan(TrainingPlan(data, split, plan.recipe, settings))
        scores = result.pipeline.compute_scores(data.x[test])
        pipelines = (
            result.pipeline.calibrate(OperatingPoint(d=d), result.calibration) for d in costs
        )
        decisions = (pipeline.policy.decide(scores) for pipeline in pipelines)
        outcomes.append([(each.guess != data.y[test], each.abstain) for each in decisions])
    is_error, abstain = np.concatenate(outcomes, axis=-1).swapaxes(0, 1)
    return is_error, abstain


def _cross_validate_svm(
    solver: Solver, data: Dataset, folds: Array, costs: Sequence[float]
) -> Outcomes:
    """Select the hyperparameters within each fold's training rows, once for all costs."""
    signs, outcomes = 2.0 * data.y - 1, []
    for fold in np.unique(folds):
        is_training = folds != fold
        distances = compute_squared_distances(_standardize(data, is_training))
        inner = np.unique(folds[is_training], return_inverse=True)[1] % 3
        gamma, regularization = solver.select_hyperparameters(
            distances[np.ix_(is_training, is_training)], signs[is_training], inner, _SELECTION_COST
        )
        kernel = np.exp(-gamma * distances)
        outcomes.append(
            [solver.fit_and_decide(kernel, signs, ~is_training, d, regularization) for d in costs]
        )
    is_error, abstain = np.concatenate(outcomes, axis=-1).swapaxes(0, 1)
    return is_error, abstain


def run_repetition(source: Any, options: Json, costs: Sequence[float]) -> Json:
    """Return the rejection rate and the rate of wrong answers at each cost, over ten folds."""
    plan = create_plan(source, options)
    method, seed = plan.settings.method, plan.settings.seed
    folds = draw_folds(plan.data, seed)
    if method.endswith("-svm"):
        is_error, abstain = _cross_validate_svm(load_solver(method), plan.data, folds, costs)
    elif plan.recipe.members:
        is_error, abstain = cross_validate_calibrated(plan, folds, costs)
    else:
        is_error, abstain = cross_validate_raw_rule(plan.data, folds, costs, plan.recipe, seed)
    return {
        "rejected": abstain.mean(axis=1).tolist(),
        "wrong": (is_error & ~abstain).mean(axis=1).tolist(),
    }
