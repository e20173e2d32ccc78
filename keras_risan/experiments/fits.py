"""One fit as a job: training, calibration and testing, with no run directory."""

import json
import os
import time
from functools import lru_cache
from typing import Any

import keras
import numpy as np

from keras_risan import metrics
from keras_risan.data import sources
from keras_risan.data.dataset import Dataset
from keras_risan.experiments.jobs import Job
from keras_risan.selection.evaluation import compute_test_metrics
from keras_risan.selection.policy import compute_row_losses
from keras_risan.training.features import map_batches
from keras_risan.training.fitting import compute_labeled_scores, fit_plan
from keras_risan.training.methods import get_method_name
from keras_risan.training.plan import TrainingPlan, load_training_data
from keras_risan.training.settings import Settings
from keras_risan.utils.types import Array, Json

CURVE_COVERAGES = np.round(np.linspace(0.05, 1, 20), 2)
_ROWS_PER_SECOND = {"vgg16": 150, "small-cnn": 2_000, "mlp": 50_000}
_SAMPLE_ROW_COUNT = 1_500


@lru_cache(2)
def _load_cached_data(source: str, modified_time: float, settings_text: str) -> Dataset:
    return load_training_data(source, Settings.from_json(json.loads(settings_text)))


def create_plan(source: Any, options: Json) -> TrainingPlan:
    """Return the plan for `kr.train`'s `options`. A name or a path is read once per process."""
    settings = Settings.from_options(options)
    if isinstance(source, Dataset):
        return TrainingPlan.create(source, settings)
    read_settings = Settings(read_options=settings.read_options, backbone=settings.backbone)
    modified_time = os.path.getmtime(source) if os.path.exists(source) else 0
    data = _load_cached_data(source, modified_time, json.dumps(read_settings.to_json()))
    return TrainingPlan.create(data, settings, source if sources.is_builtin(source) else None)


def _project_features(model: Any, x: Array) -> Any:
    """Return the 2-D t-SNE projection of the backbone's features."""
    from sklearn.manifold import TSNE

    def extract_features(batch: Array) -> Any:
        inputs = keras.ops.convert_to_tensor(batch, "float32")
        inputs = inputs if model.preprocessing is None else model.preprocessing(inputs)
        inputs = keras.ops.expand_dims(inputs, 1) if model.members else inputs
        return model.extract_features(model.backbone, inputs, False)

    features = map_batches(extract_features, x, np.arange(len(x))).reshape(len(x), -1)
    points = TSNE(random_state=0, perplexity=min(30, len(x) / 4)).fit_transform(features)
    return points.astype(float).round(2).tolist()


def fit_and_test(source: Any, options: Json, project: bool = False) -> Json:
    plan = create_plan(source, options)
    start_time = time.perf_counter()
    result = fit_plan(plan)
    train_seconds, pipeline = time.perf_counter() - start_time, result.pipeline
    test = compute_labeled_scores(plan, pipeline, plan.split.test)
    decisions = pipeline.policy.decide(test.scores)
    x = plan.data.x[plan.split.test[:_SAMPLE_ROW_COUNT]]
    start_time = time.perf_counter()
    pipeline.decide(x)
    predict_seconds = time.perf_counter() - start_time
    losses = compute_row_losses(decisions, test.y)
    record = {
        "predict_ms_per_1000": 1e6 * predict_seconds / len(x),
        "train_seconds": train_seconds,
        "test": compute_test_metrics(pipeline.policy, test, pipeline.metadata),
        "curve": metrics.risk_at_coverage(losses, decisions.score, CURVE_COVERAGES).tolist(),
        "recipe": plan.recipe.to_json(),
        "history": list(result.history),
    }
    if project:
        record["projection"] = {
            "points": _project_features(pipeline.predictor, x),
            "label": test.y[: len(x)].tolist(),
            "abstain": decisions.abstain[: len(x)].tolist(),
        }
    return record


def create_fit_job(source: Any, options: Json, project: bool = False) -> Job:
    """Return the job for `kr.train`'s `options`. A name or a path is read where the job runs."""
    options = {name: value for name, value in options.items() if value is not None}
    if not isinstance(source, str | os.PathLike):
        source = load_training_data(source, Settings.from_options(options))
    elif not sources.is_builtin(source):
        source = os.path.abspath(source) if os.path.exists(source) else os.fspath(source)
    plan = create_plan(source, options)
    recipe, settings = plan.recipe, plan.settings
    row_count = len(plan.split.development) * recipe.epochs
    name = os.path.basename(source) if isinstance(source, str) else "data"
    return Job(
        f"{get_method_name(settings.method)} on {name}, seed {settings.seed}",
        fit_and_test,
        {"source": source, "options": options, "project": project},
        4 + row_count / _ROWS_PER_SECOND.get(recipe.backbone, 100),
        plan.data.compute_fingerprint() + repr(recipe),
    )
