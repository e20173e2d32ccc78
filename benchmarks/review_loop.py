"""Simulate months in which only the abstained rows and a 5% spot check get labels.

Each month goes through `Run.predict` and `Run.evaluate` twice: with labels from the calibration
distribution, and with enough of them flipped to double the error among the answered rows.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import keras_risan as kr

MAX_ERROR = SPOT_CHECK_SHARE = 0.05
CALIBRATION_ROW_COUNT = 20_000


def draw_rows(row_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return calibrated probabilities of class 1, and labels."""
    probabilities = expit(rng.normal(0, 4, row_count))
    return probabilities, (rng.random(row_count) < probabilities).astype(int)


def evaluate_month(run: kr.Run, decisions: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    is_labeled = decisions["abstain"] | decisions["spot_check"]
    labels = pd.DataFrame({"row": decisions["row"], "label": y})[is_labeled]
    metrics = run.evaluate(labels, decisions=decisions)
    is_error = decisions["best_guess"] != y
    error = is_error[~decisions["abstain"]].mean()
    low, high = metrics["selective_risk_interval"]
    return {
        "True error": error,
        "Estimate": metrics["selective_risk"],
        "Bias": metrics["selective_risk"] - error,
        "95% interval covers": low <= error <= high,
        "Verdict is `broken`": metrics["guarantee"]["verdict"] == "broken",
        "Accuracy bias": metrics["accuracy"] - (1 - is_error.mean()),
        "Accuracy bias without weights": is_error.mean() - is_error[is_labeled].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=1_000)
    parser.add_argument("--rows", type=int, default=20_000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    run = kr.calibrate(*draw_rows(CALIBRATION_ROW_COUNT, rng), max_error=MAX_ERROR, dry_run=True)
    results: dict[str, list[dict[str, float]]] = {"Unchanged": [], "Error doubled": []}
    for _ in range(arguments.months):
        probabilities, y = draw_rows(arguments.rows, rng)
        decisions = run.predict(probabilities, spot_check=SPOT_CHECK_SHARE)
        error = np.minimum(probabilities, 1 - probabilities)[~decisions["abstain"]].mean()
        flipped = y ^ (rng.random(len(y)) < error / (1 - 2 * error))
        for months, labels in zip(results.values(), (y, flipped), strict=True):
            months.append(evaluate_month(run, decisions, labels))
    tables = {name: pd.DataFrame(months).astype(float) for name, months in results.items()}
    print(f"Mean ± standard error over {arguments.months:,} months of {arguments.rows:,} rows.\n")
    print(f"| | {' | '.join(tables)} |\n|---|--:|--:|")
    for name in tables["Unchanged"]:
        cells = [f"{table[name].mean():.2%} ± {table[name].sem():.2%}" for table in tables.values()]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
