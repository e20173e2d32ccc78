"""`risan audit`: the training rows whose labels are probably wrong."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from keras_risan.data.sources import Source
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores
from keras_risan.training.fitting import fit_plan
from keras_risan.utils.errors import RisanError
from keras_risan.utils.progress import forward_logs, suppress_logs
from keras_risan.utils.types import Array, MessageCallback, PathLike
from keras_risan.workflows.run import Run, load
from keras_risan.workflows.stored_plan import restore_plan

logger = logging.getLogger(__name__)

_FOLD_COUNT = 3
_MODEL_VOTE_COUNT = 10  # The weight of the model's probabilities, in labels of duplicate rows.


def _compute_label_error_scores(
    policy: Policy, rows: LabeledScores, hashes: Array, ids: Array, classes: Array
) -> pd.DataFrame:
    # A row's duplicates were held out with it, so their labels are independent evidence.
    duplicates, one_hot = np.unique(hashes, return_inverse=True)[1], np.eye(len(classes))[rows.y]
    votes = pd.DataFrame(one_hot).groupby(duplicates).transform("sum").to_numpy() - one_hot
    # A guard says nothing about a row's label.
    probabilities = policy.decide(
        replace(rows.scores, reason=None, reason_column=None)
    ).probabilities
    votes += _MODEL_VOTE_COUNT * probabilities
    table = {
        "id": ids,
        "label": classes[rows.y],
        "suggested": classes[votes.argmax(axis=1)],
        "doubt": 1 - votes[np.arange(len(rows)), rows.y] / votes.sum(axis=1),
    }
    return pd.DataFrame(table)


def _cross_fit_scores(run: Run, dataset: Source, classes: Array) -> pd.DataFrame:
    """Train once per fold, for a fraction of the epochs, and score the held-out fold."""
    if (plan := restore_plan(run.directory, run.config, dataset)) is None:
        raise RisanError(
            f"{run.config['name']} has changed since this run began. Restore it, or train again."
        )
    recipe = replace(plan.recipe, epochs=max(1, plan.recipe.epochs // _FOLD_COUNT), stacking=False)
    recipe = replace(recipe, members=recipe.members and _FOLD_COUNT)
    settings = replace(plan.settings, point=OperatingPoint(coverage=1.0))
    development, tables = plan.split.development, []
    for fold in range(1 if recipe.members else _FOLD_COUNT):
        logger.info("Scoring fold %d with a network that did not train on it.", fold + 1)
        validation = development[plan.split.folds[development] % _FOLD_COUNT == fold]
        split = replace(plan.split, validation=validation)
        with suppress_logs():  # Warnings concern a discarded policy.
            result = fit_plan(replace(plan, split=split, recipe=recipe, settings=settings))
        indices = result.calibration_indices
        hashes, ids = plan.data.row_hashes[indices], plan.data.row_names[indices]
        policy = result.pipeline.policy
        tables.append(_compute_label_error_scores(policy, result.calibration, hashes, ids, classes))
    return pd.concat(tables)


def audit(
    run: PathLike | Run, dataset: Source = None, say: MessageCallback | None = None
) -> pd.DataFrame:
    """Rank the training rows by the probability that their label is wrong.

    A cross-fitted run has out-of-fold scores stored. Any other run is trained again on three
    folds, for a third of its epochs each.

    Args:
        run: A run, or its directory.
        dataset: The training data, if it is needed and has moved or was in memory.
        say: Receives each progress message.

    Returns:
        The columns `id`, `label`, `suggested` and `doubt`, sorted by falling `doubt`: the
        probability of any other class, by out-of-fold scores and the labels of duplicate rows.

    Raises:
        RisanError: If the target is continuous, or the data is unavailable or has changed.

    Example:
        >>> kr.audit("runs/cases").head(20)
    """
    run = load(run)
    if not run.config["classes"]:
        raise RisanError("Only class labels can be audited, and this run's target is continuous.")
    classes, store = np.asarray(run.config["classes"]), run.score_store
    is_stored = store.is_initial_calibration
    if is_stored.sum() == len(store.training_hashes):
        policy = replace(Policy.from_json(run.metrics["policy"]), cost_matrix=None)
        hashes, ids = store.hashes[is_stored, 0], store.ids[is_stored]
        table = _compute_label_error_scores(policy, store.rows[is_stored], hashes, ids, classes)
    else:
        with forward_logs(say):
            table = _cross_fit_scores(run, dataset, classes)
    return table.sort_values("doubt", ascending=False, kind="stable", ignore_index=True)
