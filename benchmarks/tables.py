"""Compare the table recipe with default CatBoost and five-fold LightGBM: 0-d-1 risk and time.

    python benchmarks/tables.py [large] [small] [--only NAME ...] [--no-peers]

The risk is averaged over d = 0.05, 0.10, ..., 0.5, and the peers decide by Chow's rule. A large
table has one 70/30 split with at most 15,000 training rows. A small table has five folds, with
duplicate rows in one fold. The column "cross-entropy" is the same ensemble with its cross-entropy
head instead of f and rho, and "raw rule" decides by |f| > rho with no calibration. "guarded share"
is the share of the test rows that an input guard rejects; their cost is part of the risk.
"""

import argparse
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from keras_risan.data.dataset import Dataset
from keras_risan.data.splits import assign_folds, compute_linked_groups
from keras_risan.predictors.tabular.blocks import get_thread_count
from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.scores import Scores
from keras_risan.training.fitting import fit_plan
from keras_risan.training.plan import TrainingPlan, load_training_data
from keras_risan.training.settings import Settings
from keras_risan.utils.types import Array

COSTS = np.round(np.arange(1, 11) * 0.05, 2).tolist()
TARGETS = {"titanic.csv": "Survived", "wbc.csv": "diagnosis"}
DIRECTORIES = {"large": "large_tables", "small": "tables"}
MAX_TRAINING_ROWS = 15_000


def find_categories(data: Dataset) -> list[int]:
    return [index for index, column in enumerate(data.schema.features) if column.is_categorical]


def predict_catboost(data: Dataset, training: Array, test: Array) -> Array:
    frame, categories = pd.DataFrame(data.x), find_categories(data)
    for index in categories:
        frame[index] = frame[index].fillna(-2).astype(int)
    model = catboost.CatBoostClassifier(
        cat_features=categories,
        thread_count=get_thread_count(),
        verbose=0,
        allow_writing_files=False,
    )
    model.fit(frame.iloc[training], data.y[training])
    return np.asarray(model.predict_proba(frame.iloc[test]))


def predict_lightgbm(data: Dataset, training: Array, test: Array) -> Array:
    x, y, probabilities = data.x[training], data.y[training], []
    for inner, validation in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
        model = lightgbm.LGBMClassifier(
            n_estimators=2000,
            learning_rate=0.06,
            num_leaves=24,
            colsample_bytree=0.5,
            n_jobs=get_thread_count(),
            random_state=0,
            verbose=-1,
        )
        model.fit(
            x[inner],
            y[inner],
            eval_X=x[validation],
            eval_y=y[validation],
            categorical_feature=find_categories(data),
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        probabilities.append(model.predict_proba(data.x[test]))
    return np.asarray(np.mean(probabilities, axis=0))


PEERS = {"CatBoost": predict_catboost, "LightGBM": predict_lightgbm}


def iterate_splits(data: Dataset, size: str) -> Iterator[tuple[Array, Array]]:
    """Yield the training indices and the test indices of each split."""
    indices = np.arange(len(data))
    if size == "large":
        training, test = np.split(
            np.random.default_rng(0).permutation(indices), [int(0.7 * len(data))]
        )
        yield np.sort(training[:MAX_TRAINING_ROWS]), np.sort(test)
        return
    folds = assign_folds(data, compute_linked_groups(data), indices, 5, np.random.default_rng(1))
    for fold in range(5):
        yield indices[folds != fold], indices[folds == fold]


@contextmanager
def measure_time(totals: Counter[str], name: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    totals[f"{name} s"] += time.perf_counter() - wall
    totals[f"{name} CPU s"] += time.process_time() - cpu


def select_auxiliary_head(scores: Scores) -> Scores:
    return replace(scores, logits=scores.auxiliary, auxiliary=None)


def evaluate_risan(
    data: Dataset, settings: Settings, training: Array, test: Array, totals: Counter[str]
) -> None:
    """Add the summed test losses of each decision rule, and the training time, to `totals`."""
    labels = np.repeat(["train", "test"], [len(training), len(test)])
    data = replace(data.take(np.append(training, test)), split_labels=labels)
    with measure_time(totals, "RISAN"):
        plan = TrainingPlan.create(data, settings)
        result = fit_plan(plan)
    metadata, calibration = result.pipeline.metadata, result.calibration
    scores = result.pipeline.compute_scores(plan.data.x[plan.split.test])
    totals["guarded share"] += np.count_nonzero(scores.reason)
    softmax_metadata = replace(metadata, ranking="softmax")
    softmax_calibration = replace(calibration, scores=select_auxiliary_head(calibration.scores))
    for cost in COSTS:
        point = OperatingPoint(d=cost)
        rules = {
            "RISAN": fit_policy(metadata, point, calibration).decide(scores),
            "cross-entropy": fit_policy(softmax_metadata, point, softmax_calibration).decide(
                select_auxiliary_head(scores)
            ),
            "raw rule": fit_policy(metadata, replace(point, rule="raw"), calibration).decide(
                scores
            ),
        }
        for name, decisions in rules.items():
            is_wrong = decisions.guess != plan.data.y[plan.split.test]
            totals[name] += np.where(decisions.abstain, cost, is_wrong).sum() / len(COSTS)


def evaluate_table(path: Path, size: str, with_peers: bool) -> dict[str, float] | None:
    """Return the risks and the training times, or None for a small table that is not binary."""
    options = {"target": TARGETS.get(path.name), "d": COSTS}
    # A large table's split ignores duplicates, so that every method trains on the same rows.
    settings = Settings.from_options(options | ({"group": "none"} if size == "large" else {}))
    data = load_training_data(str(path), settings)
    if size == "small" and len(data.classes or ()) != 2:
        return None
    totals: Counter[str] = Counter()
    test_count = 0
    for training, test in iterate_splits(data, size):
        test_count += len(test)
        evaluate_risan(data, settings, training, test, totals)
        for name, predict in PEERS.items() if with_peers else ():
            with measure_time(totals, name):
                probabilities = predict(data, training, test)
            is_wrong, top = probabilities.argmax(axis=1) != data.y[test], probabilities.max(axis=1)
            totals[name] += np.mean([np.where(top >= 1 - d, is_wrong, d).sum() for d in COSTS])
    return {key: value / (1 if key.endswith(" s") else test_count) for key, value in totals.items()}


def print_results(table: pd.DataFrame) -> None:
    times = table.filter(regex=" s$")
    risks = table.drop(columns=times.columns)
    print(pd.concat([risks, risks.mean().to_frame("mean").T]).to_string(float_format="%.4f"), "\n")
    print(times.to_string(float_format="%.1f"), "\n")
    print(
        f"Risk over cross-entropy's, mean: {(risks['RISAN'] / risks['cross-entropy']).mean():.3f}"
    )
    if "CatBoost" not in table:
        return
    ratios = risks["RISAN"] / risks[list(PEERS)].min(axis=1)
    print(f"Risk over the better peer's: mean {ratios.mean():.3f}, worst {ratios.max():.3f}")
    for unit in ("s", "CPU s"):
        ratio = np.exp(np.log(times[f"RISAN {unit}"] / times[f"CatBoost {unit}"]).mean())
        print(f"Training time over CatBoost's ({unit}), geometric mean: {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", choices=DIRECTORIES, help="by default, both")
    parser.add_argument("--only", nargs="+", default=[""], help="prefixes of file names")
    parser.add_argument("--no-peers", action="store_true", help="run only the table recipe")
    arguments = parser.parse_args()
    if "RISAN_TEST_DATA" not in os.environ:
        sys.exit("Set RISAN_TEST_DATA to the directory of real data; see docs/performance.md.")
    for size in arguments.sizes or DIRECTORIES:
        results = {}
        for path in sorted(Path(os.environ["RISAN_TEST_DATA"], DIRECTORIES[size]).iterdir()):
            is_selected = path.name.startswith(tuple(arguments.only))
            if is_selected and (result := evaluate_table(path, size, not arguments.no_peers)):
                results[path.name] = result
                print(f"{path.name}: {result['RISAN']:.4f}", file=sys.stderr)
        if results:
            print_results(pd.DataFrame(results).T)


if __name__ == "__main__":
    main()
