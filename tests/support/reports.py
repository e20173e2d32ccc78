"""A table pipeline with a known scoring function, and the records that a report is made from."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset
from keras_risan.explanation.examples import describe_examples
from keras_risan.predictors.pipeline import build_pipeline
from keras_risan.reporting.html import render_report
from keras_risan.runs.examples import Examples
from keras_risan.selection import evaluation
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.scores import LabeledScores, ScoreMetadata, Scores

TRAINING, CERTIFICATION, TEST = np.split(np.arange(6000), 3)


@dataclass
class LinearPredictor:
    """The log-odds of the second class is `x @ weights`."""

    weights: np.ndarray
    classes: tuple = ("no", "yes")
    max_batch_bytes: int = 0

    @property
    def score_metadata(self):
        return ScoreMetadata(list(self.classes))

    def compute_scores(self, x):
        self.max_batch_bytes = max(self.max_batch_bytes, x.nbytes)
        log_odds = np.nan_to_num(x, posinf=0) @ self.weights.astype("float32")
        return Scores(np.stack([-log_odds, log_odds], axis=1) / 2, np.abs(log_odds)[:, None])

    def to_json(self):
        return {"kind": "linear"}


@cache
def fit_table_pipeline(classes=("no", "yes"), signal_name="signal"):
    """Return a pipeline that reads only the signal, and its data. Site "east" has noisy labels."""
    rng = np.random.default_rng(0)
    signal, site = rng.normal(size=6000).round(3), rng.choice(["north", "south", "east"], 6000)
    is_positive = rng.random(6000) < expit(np.where(site == "east", 1.5, 6) * signal)
    frame = pd.DataFrame(
        {signal_name: signal, "noise": rng.normal(size=6000).round(3), "site": site}
    )
    data = load_dataset(frame.assign(label=np.take(classes, is_positive * 1)), ReadOptions())
    predictor = LinearPredictor(np.array([4.0, 0, 0]), tuple(data.classes))
    return build_pipeline(data.schema, predictor, data.x, data.y, TRAINING, TRAINING), data


@dataclass
class ReportInputs:
    config: dict
    metrics: dict
    decisions: object
    y: np.ndarray
    cases: dict

    def render(self):
        return render_report(self.config, self.metrics, self.decisions, self.y, self.cases)


def make_report_inputs(classes=("no", "yes"), signal_name="signal", **point):
    pipeline, data = fit_table_pipeline(classes, signal_name)
    rows = LabeledScores(pipeline.compute_scores(data.x), data.y, np.arange(len(data.y)))
    point = OperatingPoint(**point).resolve(pipeline.classes)
    pipeline = pipeline.calibrate(
        point, rows[TRAINING], rows[CERTIFICATION] if point.rate else None
    )
    policy, metadata, test = pipeline.policy, pipeline.metadata, rows[TEST]
    metrics = {
        "test": evaluation.compute_test_metrics(policy, test, metadata, pipeline.subgroups),
        "calibration": evaluation.compute_summary_metrics(policy, rows[TRAINING]),
        "alternatives": evaluation.sweep_operating_points(policy, rows[TRAINING], test, metadata),
        "break_even_cost": evaluation.compute_break_even_cost(policy, rows[TRAINING]),
        "policy": policy.to_json(),
        "roles": {"train": len(TRAINING), "test": len(TEST)},
        "history": [],
    }
    config = {
        "name": "cases",
        "classes": list(pipeline.classes),
        "settings": {"method": "risan", "seed": 0},
        "recipe": None,
        "notes": [],
        "warnings": [],
    }
    indices = TEST[:200]
    examples = Examples(data.x[indices], data.y[indices], indices.astype(str), data.x[:16])
    cases = describe_examples(pipeline, examples)
    return ReportInputs(config, metrics, policy.decide(test.scores), test.y, cases)
