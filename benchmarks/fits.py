"""Train once per set of `kr.train` options, and print the metrics as one JSON line each.

python benchmarks/fits.py cifar '{"recipe": "fast"}' '{"recipe": "fast", "seed": 1}'

With --holdout FRACTION, that part of the training set replaces the test set, for choosing settings.
"""

import argparse
import json
import time
from dataclasses import replace

import numpy as np
from common import print_machine

from keras_risan.data.dataset import Dataset
from keras_risan.data.sources import load_dataset
from keras_risan.selection.evaluation import compute_test_metrics
from keras_risan.training.fitting import compute_labeled_scores, fit_plan
from keras_risan.training.plan import TrainingPlan
from keras_risan.training.settings import Settings

SUMMARY_KEYS = ("accuracy", "coverage", "selective_risk", "cost_risk", "aurc")
HISTORY_KEYS = ("accuracy", "coverage", "mean_abs_f", "mean_rho", "learning_rate")


def hold_out_training_rows(data: Dataset, fraction: float) -> Dataset:
    data = data.take(data.split_labels != "test")
    is_held_out = np.random.default_rng(0).permutation(len(data)) < len(data) * fraction
    return replace(data, split_labels=np.where(is_held_out, "test", ""))


def measure_fit(data: Dataset, options: dict, builtin_name: str | None) -> dict:
    import keras

    epoch_end_times = []
    timer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: epoch_end_times.append(time.perf_counter())
    )
    settings = Settings.from_options(options | {"callbacks": [timer] * (data.x.ndim == 4)})
    plan = TrainingPlan.create(data, settings, builtin_name)
    start_time = time.perf_counter()
    result = fit_plan(plan)
    seconds = time.perf_counter() - start_time
    pipeline, history = result.pipeline, result.history
    test = compute_labeled_scores(plan, pipeline, plan.split.test)
    metrics = compute_test_metrics(pipeline.policy, test, pipeline.metadata)
    return {
        "options": options,
        "seconds": seconds,
        "epochs": len(history),
        # The first epoch includes compilation.
        "seconds_per_epoch": np.diff(epoch_end_times).mean() if epoch_end_times[1:] else None,
        **{key: metrics[key] for key in (*SUMMARY_KEYS, "risk_at_coverage")},
        "raw_rule": {key: metrics.get("raw_rule", {}).get(key) for key in SUMMARY_KEYS},
        "diverged_epochs": [index for index, epoch in enumerate(history, 1) if "diverged" in epoch],
        "history": {
            key: [epoch[key] for epoch in history[:: -max(1, len(history) // 10)][::-1]]
            for key in HISTORY_KEYS
            if history and key in history[0]
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("options", nargs="+", type=json.loads)
    parser.add_argument("--holdout", type=float, metavar="FRACTION")
    parser.add_argument("--name", help="the built-in data set whose paper recipe applies")
    arguments = parser.parse_args()
    print_machine()
    data = load_dataset(arguments.dataset)
    data = hold_out_training_rows(data, arguments.holdout) if arguments.holdout else data
    for options in arguments.options:
        text = json.dumps(measure_fit(data, options, arguments.name or arguments.dataset))
        print(
            json.dumps(json.loads(text, parse_float=lambda x: float(f"{float(x):.4g}"))), flush=True
        )


if __name__ == "__main__":
    main()
