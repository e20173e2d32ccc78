"""From a `TrainingPlan` to a calibrated pipeline. Every interface trains through `fit_plan`."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from keras_risan.data.splits import attach_labels
from keras_risan.models.base import AbstainingModel
from keras_risan.predictors.pipeline import SelectivePipeline, build_pipeline
from keras_risan.selection.scores import LabeledScores
from keras_risan.training.methods import find_method
from keras_risan.training.plan import TrainingPlan
from keras_risan.utils.types import Array, Json


@dataclass(frozen=True)
class FitResult:
    """A calibrated pipeline, with the out-of-sample scores of the rows `calibration_indices`."""

    pipeline: SelectivePipeline
    calibration: LabeledScores
    calibration_indices: Array
    calibration_role: str
    history: Sequence[Json]


@contextmanager
def use_random_seed(seed: int) -> Iterator[None]:
    """Seed Keras, and afterward restore the caller's global generators, which Keras also seeds."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def compute_labeled_scores(
    plan: TrainingPlan, pipeline: SelectivePipeline, indices: Array
) -> LabeledScores:
    """Return the deployed pipeline's scores for the rows `indices`."""
    scores = pipeline.compute_scores(plan.data.x, indices)
    return attach_labels(plan.data, plan.split, scores, indices)


def fit_plan(plan: TrainingPlan, checkpoint: Path | None = None) -> FitResult:
    """Train the method, then fit the guards and the policy. No test row is read."""
    data, split, point = plan.data, plan.split, plan.settings.point
    with use_random_seed(plan.settings.seed):
        result = find_method(plan.settings.method)(plan.build_training_data(checkpoint))
    indices = result.indices
    is_cross_fitted = len(indices) == len(split.development)
    training_indices = indices if is_cross_fitted else np.setdiff1d(split.development, indices)
    pipeline = build_pipeline(
        data.schema,
        result.model,
        data.x,
        data.y,
        training_indices,
        indices,
        out_of_distribution=point.rule != "raw",
        groups=split.groups,
        validation_scores=result.scores,
    )
    scores = pipeline.apply_guards(data.x, result.scores, indices=indices)
    calibration = attach_labels(data, split, scores, indices)
    if result.in_sample:  # These are the same rows, so they share the guards' results.
        member, mean = (
            replace(scores, logits=other.logits, margin=other.margin, auxiliary=other.auxiliary)
            for other in result.in_sample
        )
        calibration = replace(calibration, in_sample=(member, mean))
    certification = (
        compute_labeled_scores(plan, pipeline, split.certification) if point.rate else None
    )
    pipeline = pipeline.calibrate(point, calibration, certification)
    if isinstance(result.model, AbstainingModel):
        result.model.set_pipeline(pipeline)
    roles = ["train"] * is_cross_fitted + ["stop"] * result.used_early_stopping + ["calibrate"]
    return FitResult(pipeline, calibration, indices, "+".join(roles), list(result.history))
