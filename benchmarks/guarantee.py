"""How often a 5% `max_error` guarantee is broken, and the coverage that it leaves.

`scores` certifies on 2,000 simulated scores, beside MAPIE's risk control on the same rows.
`rows` starts from raw tables and goes through type inference, the default split and the guards,
with a logistic regression instead of the network. A guarantee counts as broken if the expected
error per answered row, on fresh rows with known posteriors, exceeds the rate.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri
from sklearn.linear_model import LogisticRegression

from keras_risan.data.sources import load_dataset
from keras_risan.data.splits import CERTIFICATION_SHARE, split_dataset
from keras_risan.predictors.pipeline import SelectivePipeline, build_pipeline
from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.scores import LabeledScores, ScoreMetadata, Scores
from keras_risan.utils.errors import RisanError

RATE, DELTA = 0.05, 0.05
POINT = OperatingPoint(max_error=RATE, delta=DELTA)
CERTIFICATION_ROWS, REFERENCE_ROWS = 2_000, 500
FRESH_SEED = 10**6
GRID = ndtri((np.arange(10_000) + 0.5) / 10_000)  # Normal quantiles stand for the population.
# The standard deviation of the true log-odds, and the factor by which the scores overstate them.
SCORE_PROBLEMS = {"easier": (3.0, 1.0), "harder": (2.0, 1.0), "overconfident": (3.0, 2.0)}

type Table = tuple[pd.DataFrame, np.ndarray]  # Features, and each row's probability of class 1.


def make_scores(log_odds: np.ndarray) -> Scores:
    half = (log_odds / 2).astype("float32")
    return Scores(np.column_stack([-half, half]), np.abs(half)[:, None])


def draw_scores(row_count: int, spread: float, factor: float, seed: int) -> LabeledScores:
    rng = np.random.default_rng(seed)
    log_odds = spread * rng.normal(size=row_count)
    y = (rng.random(row_count) < expit(log_odds)).astype(int)
    return LabeledScores(make_scores(factor * log_odds), y, np.arange(row_count))


def get_confidence(scores: Scores) -> np.ndarray:
    return expit(2 * scores.margin[:, 0].astype(float))


def fit_mapie_threshold(rows: LabeledScores, method: str) -> float:
    """Control precision, where answering is the positive call and a correct guess is positive."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(
        lambda confidence: np.column_stack([1 - confidence, confidence]),
        "precision",
        1 - RATE,
        1 - DELTA,
        fwer_method=method,
    )
    is_correct = (rows.scores.logits.argmax(axis=1) == rows.y).astype(int)
    valid = controller.calibrate(get_confidence(rows.scores), is_correct).valid_predict_params
    return float(np.min(valid)) if len(valid) else np.inf


def measure_outcome(is_answered: np.ndarray, error_probabilities: np.ndarray) -> tuple[bool, float]:
    is_broken = is_answered.any() and error_probabilities[is_answered].mean() > RATE
    return bool(is_broken), float(is_answered.mean())


def print_outcomes(outcomes: dict[str, list[tuple[bool, float]]]) -> None:
    for name, results in outcomes.items():
        broken_share, coverage = np.mean(results, axis=0)
        print(f"  {name}: broken in {broken_share:.1%}, mean coverage {coverage:.3f}", flush=True)


def compare_on_scores(draw_count: int) -> None:
    blend, softmax = ScoreMetadata([0, 1], "blend"), ScoreMetadata([0, 1], "softmax")
    for name, problem in SCORE_PROBLEMS.items():
        fresh, errors = make_scores(problem[1] * problem[0] * GRID), expit(-problem[0] * abs(GRID))
        fresh_confidence, outcomes = get_confidence(fresh), defaultdict(list)
        for seed in range(draw_count):
            rows = draw_scores(CERTIFICATION_ROWS, *problem, seed)
            reference = draw_scores(REFERENCE_ROWS, *problem, draw_count + seed)
            policies = {
                "a run": fit_policy(blend, POINT, reference, rows),
                "a Keras model": fit_policy(blend, POINT, rows),
                "a scores file": fit_policy(softmax, POINT, rows),
            }
            answered = {key: ~policy.decide(fresh).abstain for key, policy in policies.items()}
            for method in ("fixed_sequence", "bonferroni_holm"):
                answered[f"MAPIE, {method}"] = fresh_confidence >= fit_mapie_threshold(rows, method)
            for key, is_answered in answered.items():
                outcomes[key].append(measure_outcome(is_answered, errors))
        ideal = np.mean(np.cumsum(np.sort(errors)) / np.arange(1, len(errors) + 1) <= RATE)
        print(f"{name}: the ideal coverage is {ideal:.3f}.")
        print_outcomes(outcomes)


def draw_independent_rows(rng: np.random.Generator, count: int) -> Table:
    a, b = rng.normal(size=(2, count)).round(4)
    return pd.DataFrame({"a": a, "b": b}), expit(3 * a)


def draw_equal_groups(rng: np.random.Generator, count: int) -> Table:
    """Patients of 5 rows each, who share most of their features and of their label noise."""
    patients = np.arange(count) // 5
    centers, effects = rng.normal(size=(2, patients[-1] + 1))[:, patients]
    a, b = (np.array([centers, 0 * centers]) + 0.3 * rng.normal(size=(2, count))).round(4)
    frame = pd.DataFrame({"patient_id": [f"P{index}" for index in patients], "a": a, "b": b})
    return frame, expit(10 * centers + 2 * effects)


def draw_unequal_groups(rng: np.random.Generator, count: int) -> Table:
    """One customer in 20 has 15 rows near the class boundary; the others have one easy row."""
    is_large = rng.random(count) < 0.05
    customers = np.repeat(np.arange(count), np.where(is_large, 15, 1))[:count]
    a = (rng.normal(size=count) * np.where(is_large[customers], 0.3, 6)).round(4)
    ids = [f"C{index}" for index in customers]
    return pd.DataFrame({"customer_id": ids, "a": a, "b": rng.normal(size=count).round(4)}), ndtr(
        5 * a
    )


def draw_repeated_rows(rng: np.random.Generator, count: int) -> Table:
    """Independent rows, 30% of which are all zero, with a label that is wrong 15% of the time."""
    x, is_inactive = rng.gamma(2, size=(count, 4)).round(2), rng.random(count) < 0.3
    x[is_inactive] = 0
    posterior = np.where(is_inactive, 0.15, ndtr((x[:, 0] - 1.7) / 0.15))
    return pd.DataFrame(x, columns=list("abcd")), posterior


ROW_PROBLEMS: dict[str, Callable[[np.random.Generator, int], Table]] = {
    "independent rows": draw_independent_rows,
    "equal groups": draw_equal_groups,
    "unequal groups": draw_unequal_groups,
    "a common repeated row": draw_repeated_rows,
}


@dataclass(frozen=True)
class LogisticPredictor:
    """A logistic regression on the encoded columns, and on whether they are all zero."""

    model: LogisticRegression
    origin: np.ndarray
    score_metadata = ScoreMetadata(["no", "yes"], "blend")

    def expand_features(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([x, (x == self.origin).all(axis=1)])

    def compute_scores(self, x: np.ndarray) -> Scores:
        return make_scores(self.model.decision_function(self.expand_features(x)))

    def to_json(self) -> dict[str, str]:
        return {"kind": "logistic"}


def fit_pipeline(frame: pd.DataFrame, seed: int) -> SelectivePipeline:
    data, split = split_dataset(load_dataset(frame), seed, certification_share=CERTIFICATION_SHARE)
    training = np.setdiff1d(split.development, split.validation)
    origin = data.schema.encode(frame[:1].assign(a=0.0, b=0.0, c=0.0, d=0.0))
    predictor = LogisticPredictor(LogisticRegression(), origin)
    predictor.model.fit(predictor.expand_features(data.x[training]), data.y[training])
    pipeline = build_pipeline(
        data.schema, predictor, data.x, data.y, training, split.validation, groups=split.groups
    )
    calibration, certification = (
        LabeledScores(pipeline.compute_scores(data.x[rows]), data.y[rows], split.groups[rows])
        for rows in (split.validation, split.certification)
    )
    return pipeline.calibrate(POINT, calibration, certification)


def simulate_from_rows(draw_count: int, row_count: int) -> None:
    print(f"Tables of {row_count:,} rows, through the default split:")
    for name, draw_table in ROW_PROBLEMS.items():
        fresh, fresh_posterior = draw_table(np.random.default_rng(FRESH_SEED), 50_000)
        outcomes = []
        for seed in range(draw_count):
            rng = np.random.default_rng(seed)
            frame, posterior = draw_table(rng, row_count)
            labels = np.where(rng.random(row_count) < posterior, "yes", "no")
            try:
                pipeline = fit_pipeline(frame.assign(y=labels), seed)
            except RisanError:  # A refusal certifies nothing.
                outcomes.append((False, 0.0))
                continue
            decisions = pipeline.decide(pipeline.schema.encode(fresh))
            errors = np.where(decisions.guess == 1, 1 - fresh_posterior, fresh_posterior)
            outcomes.append(measure_outcome(~decisions.abstain, errors))
        print_outcomes({name: outcomes})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["scores", "rows"], help="By default, both.")
    parser.add_argument("--draws", type=int, default=200, help="The number of draws per case.")
    parser.add_argument("--rows", type=int, default=10_000, help="The size of each table.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.part != "rows":
        compare_on_scores(arguments.draws)
    if arguments.part != "scores":
        simulate_from_rows(arguments.draws, arguments.rows)
