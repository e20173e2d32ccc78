"""RISAN's Fig. 4: the constant band against two SVMs, over ten costs."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from keras_risan import plots
from keras_risan.experiments.config import ExperimentConfig
from keras_risan.experiments.cross_validation import run_repetition
from keras_risan.experiments.fits import create_plan
from keras_risan.experiments.jobs import Job
from keras_risan.experiments.results import ExperimentResult, plot_methods

COSTS = np.round(np.arange(1, 11) * 0.05, 2).tolist()
REPETITION_COUNT = 10
_SECONDS_BY_METHOD = {"risan-const": 30, "dh-svm": 15, "sdr-svm": 30}
_MEASURES = {
    "risk": "0-d-1 risk",
    "accuracy": "Accuracy on answered rows",
    "rejected": "Rejection rate",
}


def _create_job(config: ExperimentConfig, seed: int, name: str, method: str) -> Job:
    options = config.build_options(name, method=method, seed=seed)
    plan = create_plan(name, options)
    return Job(
        f"{method} on {name}, repetition {seed + 1}",
        run_repetition,
        {"source": name, "options": options, "costs": COSTS},
        _SECONDS_BY_METHOD[method],
        plan.data.compute_fingerprint() + repr(plan.recipe),
    )


def draw_fig4(config: ExperimentConfig) -> ExperimentResult:
    names = config.select_datasets("ionosphere", "ilpd")
    repetition_count = REPETITION_COUNT if config.is_paper else 1
    methods = config.select_methods(_SECONDS_BY_METHOD)
    cases = list(itertools.product(range(repetition_count), names, methods))
    results = config.runner.run_jobs([_create_job(config, *case) for case in cases])
    frames = [
        pd.DataFrame({"dataset": Path(name).stem, "method": method, "d": COSTS, **result})
        for (_, name, method), result in zip(cases, results, strict=True)
    ]
    table = pd.concat(frames).groupby(["dataset", "method", "d"], sort=False).mean().reset_index()
    table["risk"] = table["wrong"] + table["d"] * table["rejected"]
    table["accuracy"] = 1 - table.pop("wrong") / (1 - table["rejected"])
    figure, axes = plots.create_figure(3, len(names), (4, 3.2))
    for row, (dataset, panel) in zip(axes, table.groupby("dataset", sort=False), strict=True):
        for ax, (measure, label) in zip(row, _MEASURES.items(), strict=True):
            plot_methods(
                ax, panel, "d", measure, xlabel="Rejection cost d", ylabel=label, title=dataset
            )
    return ExperimentResult(
        figure, table, {"folds": 10, "repetitions": repetition_count, "costs": COSTS}
    )
