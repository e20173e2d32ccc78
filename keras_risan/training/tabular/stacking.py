"""Train the stacked ensemble: cross-fit the members, select among them, and fit the heads."""

import logging
import math
import pkgutil
from collections.abc import Mapping

import numpy as np

from keras_risan.models.tabular.stacked_risan import StackedRISAN
from keras_risan.predictors.tabular.ensemble import Outputs, StackedEnsemble, combine_in_blocks
from keras_risan.selection.operating_point import DEFAULT_COST
from keras_risan.selection.scores import ScoreMetadata, Scores
from keras_risan.training.tabular.cross_fitting import CrossFitter
from keras_risan.training.tabular.head_fitting import fit_heads, select_members
from keras_risan.training.tabular.member_trainer import TRAINERS, MemberTrainer
from keras_risan.training.training_data import MethodResult, TrainingData
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array

logger = logging.getLogger(__name__)

# With fewer validation rows per fold, the folds differ too much to omit any, and all are cheap.
_MIN_PROBE_ROWS = 1_000
# The relative reduction of the Brier score for which a member is trained further, and deployed.
_MIN_PROBE_GAIN, _MIN_GAIN = 0.001, 0.001
# The variance that deploying fewer folds may add to the logits, relative to one fold model's.
_MAX_ADDED_VARIANCE = 0.02


def _create_trainers(data: TrainingData) -> dict[str, MemberTrainer]:
    classes: list[type[MemberTrainer]] = [pkgutil.resolve_name(name) for name in TRAINERS]
    trainers = {trainer.name: trainer for kind in classes for trainer in kind.create_all(data)}
    if not trainers:
        raise RisanError("No feature column is usable. Set a column's type with `columns`.")
    return trainers


def _select_members(outputs: Mapping[str, Outputs], y: Array, min_gain: float) -> list[str]:
    selected = select_members({name: outputs[name]["logits"] for name in outputs}, y, min_gain)
    if dropped := [name for name in outputs if name not in selected]:
        logger.info(f"Dropped for no gain on the validation rows: {', '.join(dropped)}.")
    return selected


def count_deployed_folds(share: float, fold_count: int) -> int:
    """Return how many fold models to average for a member with this `share` of the weight.

    Averaging k of them instead of all adds the variance `share**2 * (1 / k - 1 / fold_count)`.
    """
    return min(math.ceil(1 / (_MAX_ADDED_VARIANCE / share**2 + 1 / fold_count)), fold_count)


def fit_stacked_ensemble(data: TrainingData) -> MethodResult:
    """Return the stacked ensemble for a table or for vectors, with its out-of-fold scores."""
    fitter = CrossFitter(data, _create_trainers(data))
    names, first_fold = list(fitter.trainers), fitter.validation[0]
    can_omit_folds = fitter.fold_count > 1 and len(first_fold) >= _MIN_PROBE_ROWS
    if can_omit_folds:
        fitter.fit_folds(names, 1)
        probes = {name: fitter.compute_out_of_fold_outputs(name, 1) for name in names}
        names = _select_members(probes, data.y[first_fold], _MIN_PROBE_GAIN)
    fitter.fit_folds(names, fitter.fold_count)
    indices = np.concatenate(fitter.validation)
    outputs = {name: fitter.compute_out_of_fold_outputs(name, fitter.fold_count) for name in names}
    names = _select_members(outputs, data.y[indices], _MIN_GAIN)

    costs = [float(cost) for cost in data.costs] or [DEFAULT_COST]
    heads = fit_heads([outputs[name]["logits"] for name in names], data.y[indices], costs)
    shares = list(zip(names, heads["f_weights"] / heads["f_weights"].sum(), strict=True))
    logger.info(f"Ensemble: {', '.join(f'{name} {share:.0%}' for name, share in shares)}.")

    members = []
    for name, share in shares:
        trainer, folds = fitter.trainers[name], fitter.get_fold_arrays(name)
        if can_omit_folds and not trainer.merges_folds:
            folds = folds[: count_deployed_folds(float(share), len(folds))]
        members.append(trainer.build_member(folds))
    metadata = ScoreMetadata(
        data.classes, StackedRISAN.ranking, costs, StackedRISAN.native_rule_description
    )
    model = StackedRISAN.from_ensemble(StackedEnsemble(members, heads, metadata), data.schema)
    scores = Scores.from_outputs(combine_in_blocks([outputs[name] for name in names], heads))
    history = fitter.compute_history()
    # No in-sample scores: the members memorize their training rows, so those say little of coverage.
    return MethodResult(model, scores, indices, None, history, used_early_stopping=True)
