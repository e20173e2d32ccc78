"""RISAN's Figs. 5 and 6: accuracy against rejection rate, on clean and on noisy labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_risan import plots
from keras_risan.experiments.config import ExperimentConfig
from keras_risan.experiments.figures.small_tables import COSTS
from keras_risan.experiments.fits import CURVE_COVERAGES
from keras_risan.experiments.results import ExperimentResult, plot_methods
from keras_risan.selection.operating_point import DEFAULT_COST, DEFAULT_COVERAGE
from keras_risan.utils.types import Json

_CLEAN_COSTS = [0.0001, 0.001, 0.005, 0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.5]
_COVERAGES = np.round(np.arange(1, 11) * 0.1, 1).tolist()
# The parameter that sets each method's rejection rate.
_PARAMETERS = {"risan": "d", "risan-na": "d"}
_PARAMETERS |= dict.fromkeys(("selectivenet", "selectivenet-na", "dac"), "coverage")


def _tabulate_result(result: Json, includes_curve: bool) -> pd.DataFrame:
    raw = result["test"]["raw_rule"]
    points = [("raw", raw["coverage"], raw["selective_risk"])]
    if includes_curve:
        points += [
            ("threshold", *point) for point in zip(CURVE_COVERAGES, result["curve"], strict=True)
        ]
    table = pd.DataFrame(points, columns=["rule", "coverage", "risk"])
    rejected, accuracy = (1 - table.pop(name).astype(float) for name in ("coverage", "risk"))
    return table.assign(rejected=rejected.round(4), accuracy=accuracy)


def _draw_accuracy_curves(
    config: ExperimentConfig, panels: Sequence[tuple[str, float]], costs: Sequence[float]
) -> ExperimentResult:
    """The paper trains once per cost or coverage; the fast recipe once, and moves the threshold."""
    values = {"d": costs, "coverage": _COVERAGES}
    values = values if config.is_paper else {"d": [DEFAULT_COST], "coverage": [DEFAULT_COVERAGE]}
    cases: list[tuple[str, Json]] = [
        (name, {"method": method, "flip_labels": noise, _PARAMETERS[method]: value})
        for name, noise in panels
        for method in config.select_methods(_PARAMETERS)
        for value in values[_PARAMETERS[method]]
    ]
    results = config.runner.run_jobs(
        [config.create_job(name, **options) for name, options in cases]
    )
    table = pd.concat(
        _tabulate_result(result, not config.is_paper).assign(
            dataset=Path(name).stem, flipped=options["flip_labels"], method=options["method"]
        )
        for (name, options), result in zip(cases, results, strict=True)
    )
    figure, axes = plots.create_figure(min(2, len(panels)), (len(panels) + 1) // 2, (5, 3.6))
    for ax in axes.flat[len(panels) :]:
        ax.remove()
    shown = table[table["rule"] == ("raw" if config.is_paper else "threshold")]
    groups = shown.groupby(["dataset", "flipped"], sort=False)
    for ax, ((dataset, noise), panel) in zip(axes.flat, groups, strict=False):
        title = dataset + f", {noise:.0%} of labels flipped" * bool(noise)
        labels = {"xlabel": "Rejection rate", "ylabel": "Accuracy on answered rows", "title": title}
        plot_methods(ax, panel, "rejected", "accuracy", **labels)
    recipes = {Path(name).stem: r["recipe"] for (name, _), r in zip(cases, results, strict=True)}
    return ExperimentResult(figure, table, {"seed": 0, "recipes": recipes})


def draw_fig5(config: ExperimentConfig) -> ExperimentResult:
    names = config.select_datasets("cats-vs-dogs", "cifar", "mnist", "phishing", "cbis-ddsm")
    return _draw_accuracy_curves(config, [(name, 0.0) for name in names], _CLEAN_COSTS)


def draw_fig6(config: ExperimentConfig) -> ExperimentResult:
    names = config.select_datasets("cats-vs-dogs", "cifar")
    return _draw_accuracy_curves(config, [(n, noise) for n in names for noise in (0.2, 0.4)], COSTS)
