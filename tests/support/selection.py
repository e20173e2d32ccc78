"""Scores with known posteriors, and predictors without Keras, for the selection tests."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from keras_risan.data.sources import load_dataset
from keras_risan.predictors.pipeline import build_pipeline
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.scores import LabeledScores, ScoreMetadata, Scores


def make_metadata(classes=(0, 1), ranking="blend", **fields):
    return ScoreMetadata(list(classes), ranking, [0.1], "|f| > rho", **fields)


def make_scores(log_odds):
    half = np.asarray(log_odds, "float32") / 2
    return Scores(np.column_stack([-half, half]), np.abs(half)[:, None] - 0.5)


def make_labeled_scores(log_odds, y, groups=None):
    groups = np.arange(len(y)) if groups is None else groups
    return LabeledScores(make_scores(log_odds), np.asarray(y), groups)


def draw_labeled_scores(row_count, seed=0, slope=2.5, groups=None):
    """Return rows whose scores are their true log-odds."""
    rng = np.random.default_rng(seed)
    log_odds = slope * rng.normal(size=row_count)
    return make_labeled_scores(
        log_odds, (rng.random(row_count) < expit(log_odds)).astype(int), groups
    )


def with_score_fields(rows, **fields):
    return replace(rows, scores=replace(rows.scores, **fields))


def get_outcomes(policy, rows):
    """Return the masks of the wrong guesses and of the answered rows."""
    decisions = policy.decide(rows.scores)
    return decisions.guess != rows.y, ~decisions.abstain


def sample_spot_checks(policy, rows, share, seed=0):
    """Return the abstained rows and a `share` of the answered ones, with their weights."""
    abstain = policy.decide(rows.scores).abstain
    is_labeled = abstain | (np.random.default_rng(seed).random(len(rows)) < share)
    return replace(rows, weights=np.where(abstain, 1, 1 / share))[is_labeled]


@dataclass
class FunctionPredictor:
    """Computes log-odds, and optionally an embedding, by functions of the encoded batch."""

    compute_log_odds: Callable
    compute_embedding: Callable | None = None
    score_metadata: ScoreMetadata = field(default_factory=make_metadata)

    def compute_scores(self, x):
        scores = make_scores(self.compute_log_odds(np.nan_to_num(x, posinf=0, neginf=0)))
        return replace(scores, embedding=self.compute_embedding and self.compute_embedding(x))

    def to_json(self):
        return {"kind": "function"}


def fit_pipeline(source, predictor, point=None, **options):
    """Return a calibrated pipeline that uses all rows of `source` for every role."""
    data = load_dataset(source)
    rows = np.arange(len(data))
    pipeline = build_pipeline(data.schema, predictor, data.x, data.y, rows, rows, **options)
    labeled = LabeledScores(pipeline.compute_scores(data.x), data.y, rows)
    return pipeline.calibrate(point or OperatingPoint(d=0.2), labeled)


def predict_frame(pipeline, frame, **options):
    return pipeline.predict(pipeline.schema.encode(frame), **options)
