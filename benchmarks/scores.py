"""A guarantee on another model's scores, beside MAPIE's risk control on the same rows.

Each draw samples calibration rows from a population of scored rows, whose error and coverage under
the certified threshold are then exact. MAPIE controls the precision of "the top class is correct".
"""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier

import keras_risan as kr
from keras_risan.utils.errors import GuaranteeError
from keras_risan.utils.types import Array

MAX_ERROR = DELTA = 0.05
POPULATION_SIZE = 50_000
ROW_COUNTS = (1_000, 5_000)
MAPIE_METHODS = ("bonferroni_holm", "fixed_sequence")


def iterate_populations() -> Iterator[tuple[str, Array, Array]]:
    """Yield a name, probabilities and labels."""
    rng = np.random.default_rng(0)
    positive = expit(rng.normal(0, 4, POPULATION_SIZE))
    labels = (rng.random(POPULATION_SIZE) < positive).astype(int)
    yield "2 classes, calibrated", np.column_stack([1 - positive, positive]), labels
    logits = 6 * rng.normal(size=(POPULATION_SIZE, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    yield "5 classes, overconfident", softmax(2 * logits, axis=1), labels
    if directory := os.environ.get("RISAN_TEST_DATA"):
        table = pd.read_csv(Path(directory, "tables/magic04.data"), header=None)
        table = table.sample(frac=1, random_state=0)
        x, y = table.iloc[:, :-1].to_numpy(), (table.iloc[:, -1] == "h").to_numpy(int)
        model = HistGradientBoostingClassifier(random_state=0).fit(x[:6_000], y[:6_000])
        yield "MAGIC, gradient boosting", model.predict_proba(x[6_000:]), y[6_000:]


def select_with_risan(probabilities: Array, y: Array, sample: Array) -> Array:
    try:
        run = kr.calibrate(
            probabilities[sample], y[sample], max_error=MAX_ERROR, delta=DELTA, dry_run=True
        )
    except GuaranteeError:
        return np.zeros(len(y), bool)
    return ~run.pipeline.decide(run.schema.encode(probabilities)).abstain


def select_with_mapie(confidence: Array, is_correct: Array, sample: Array, method: str) -> Array:
    controller = BinaryClassificationController(
        lambda values: np.column_stack([1 - values, values]),
        "precision",
        target_level=1 - MAX_ERROR,
        confidence_level=1 - DELTA,
        fwer_method=method,
    )
    with warnings.catch_warnings(action="ignore"):  # It warns when no threshold is valid.
        controller.calibrate(confidence[sample], is_correct[sample].astype(int))
    threshold = controller.best_predict_param
    return confidence >= (np.inf if threshold is None else threshold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    draw_count = parser.parse_args().draws
    print("Mean coverage, and the share of draws whose true error exceeds 5%.\n")
    print("| Scores | Rows | `risan calibrate` | MAPIE, Holm (default) | MAPIE, fixed sequence |")
    print("|---|--:|--:|--:|--:|")
    for name, probabilities, y in iterate_populations():
        confidence, is_correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
        for row_count in ROW_COUNTS:
            rng, outcomes = np.random.default_rng(row_count), []
            for _ in range(draw_count):
                sample = rng.integers(0, len(y), row_count)
                masks = [select_with_risan(probabilities, y, sample)]
                masks += [
                    select_with_mapie(confidence, is_correct, sample, m) for m in MAPIE_METHODS
                ]
                outcomes.append(
                    [
                        (mask.mean(), (~is_correct[mask]).sum() > MAX_ERROR * mask.sum())
                        for mask in masks
                    ]
                )
            cells = [
                f"{coverage:.3f}, {broken:.0%}" for coverage, broken in np.mean(outcomes, axis=0)
            ]
            print(f"| {name} | {row_count:,} | {' | '.join(cells)} |", flush=True)
    print(f"\nTensorFlow was imported: {'tensorflow' in sys.modules}")


if __name__ == "__main__":
    main()
