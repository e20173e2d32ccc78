"""Banking77: accuracy, selective error, time and memory, and intents withheld from training.

    python benchmarks/text.py accuracy|withheld [--backbone minilm] [--seeds 0 1 2] [--validation]

`--validation` scores a fifth of the training file instead of the test file; use it to choose settings.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import keras_risan as kr

COVERAGE = 0.9
WITHHELD_INTENT_COUNT = 20


def read_banking77(use_validation: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    directory = Path(os.environ["RISAN_TEST_DATA"]) / "text" / "banking77"
    training = pd.read_csv(directory / "train.csv")
    if not use_validation:
        return training, pd.read_csv(directory / "test.csv")
    validation = training.groupby("category").sample(frac=0.2, random_state=0)
    return training.drop(validation.index), validation


def train_run(
    training: pd.DataFrame, test: pd.DataFrame, backbone: str | None, seed: int, directory: Path
) -> kr.Run:
    training.to_csv(directory / "train.csv", index=False)
    test.to_csv(directory / "test.csv", index=False)
    return kr.train(
        directory / "train.csv",
        test=directory / "test.csv",
        target="category",
        coverage=COVERAGE,
        backbone=backbone,
        seed=seed,
        out=directory / "run",
    )


def measure_accuracy(
    training: pd.DataFrame, test: pd.DataFrame, backbone: str | None, seed: int, directory: Path
) -> dict[str, float]:
    """Score every row of `test`. The first seed's time includes importing TensorFlow."""
    start = time.perf_counter()
    run = train_run(training, test, backbone, seed, directory)
    seconds = time.perf_counter() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    decisions = run.pipeline.decide(run.schema.encode(test))
    is_wrong = np.asarray(run.pipeline.classes)[decisions.guess] != test["category"].to_numpy()
    ranking = np.argsort(-decisions.score, kind="stable")
    return {
        "accuracy": 1 - is_wrong.mean(),
        f"error at coverage {COVERAGE}": is_wrong[ranking[: round(COVERAGE * len(test))]].mean(),
        "deployed coverage": 1 - decisions.abstain.mean(),
        "deployed error": is_wrong[~decisions.abstain].mean(),
        "seconds": seconds,
        "peak GB": peak_bytes / 2 ** (30 if sys.platform == "darwin" else 20),
    }


def measure_withheld_intents(
    training: pd.DataFrame, test: pd.DataFrame, backbone: str | None, seed: int, directory: Path
) -> dict[str, float]:
    """Compare the deployed rule with a confidence threshold of the same in-scope coverage."""
    intents = np.unique(training["category"])
    withheld = np.random.default_rng(seed).choice(intents, WITHHELD_INTENT_COUNT, replace=False)
    is_withheld = test["category"].isin(withheld).to_numpy()
    training = training[~training["category"].isin(withheld)]
    run = train_run(training, test[~is_withheld], backbone, seed, directory)
    scores = run.pipeline.compute_scores(run.schema.encode(test))
    is_answered = ~run.policy.decide(scores).abstain
    confidence = run.policy.decide(replace(scores, reason=None, reason_column=None)).confidence
    threshold = np.sort(confidence[~is_withheld])[-is_answered[~is_withheld].sum()]
    return {
        "in-scope coverage": is_answered[~is_withheld].mean(),
        "withheld answered": is_answered[is_withheld].mean(),
        "by confidence alone": np.mean(confidence[is_withheld] >= threshold),
        "guard rejects in-scope": np.mean(scores.reason[~is_withheld] > 0),
        "guard rejects withheld": np.mean(scores.reason[is_withheld] > 0),
    }


def main() -> None:
    measurements = {"accuracy": measure_accuracy, "withheld": measure_withheld_intents}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--backbone")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    training, test = read_banking77(arguments.validation)
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as directory:
            measure = measurements[arguments.measurement]
            results = measure(training, test, arguments.backbone, seed, Path(directory))
        figures = ", ".join(f"{name} {value:.4f}" for name, value in results.items())
        print(f"seed {seed}: {figures}", flush=True)


if __name__ == "__main__":
    main()
