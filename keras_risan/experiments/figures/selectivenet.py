"""SelectiveNet's risk-coverage comparisons, its Concrete table and its feature projection."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_risan import plots
from keras_risan.experiments.config import ExperimentConfig
from keras_risan.experiments.jobs import Job
from keras_risan.experiments.results import ExperimentResult, plot_methods
from keras_risan.selection.operating_point import DEFAULT_COVERAGE
from keras_risan.training.paper_recipes import SELECTIVENET_VGG
from keras_risan.utils.types import Json

_IMAGE_COVERAGES = (1.0, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7)
_CONCRETE_COVERAGES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)
_CONCRETE_SEED_COUNTS = {"paper": 5, "fast": 3}
# A data set, a method, a seed, and the coverages at which that one fit is evaluated.
type _Case = tuple[str, str, int, Sequence[float]]


def _create_image_job(config: ExperimentConfig, name: str, method: str, coverage: float) -> Job:
    # SelectiveNet's own comparisons use its recipe for cats against dogs too.
    overrides = {"overrides": SELECTIVENET_VGG.to_json()} if config.is_paper else {}
    project = coverage == DEFAULT_COVERAGE and method != "mc-dropout"
    return config.create_job(name, project, method=method, coverage=coverage, **overrides)


def _group_coverages(coverages: Sequence[float], is_per_coverage: bool) -> list[Sequence[float]]:
    return [[coverage] for coverage in coverages] if is_per_coverage else [coverages]


def _get_training_coverage(coverages: Sequence[float]) -> float:
    return coverages[0] if len(coverages) == 1 else DEFAULT_COVERAGE


def _plot_risks(cases: Sequence[_Case], results: Sequence[Json], ylabel: str) -> ExperimentResult:
    rows = [
        {
            "dataset": Path(name).stem,
            "method": method,
            "coverage": coverage,
            "risk": result["test"]["risk_at_coverage"][str(coverage)],
            "predict_ms_per_1000": result["predict_ms_per_1000"],
        }
        for (name, method, _, coverages), result in zip(cases, results, strict=True)
        for coverage in coverages
    ]
    keys = ["dataset", "method", "coverage"]
    table = pd.DataFrame(rows).groupby(keys, sort=False).mean().reset_index()
    figure, axes = plots.create_figure(table["dataset"].nunique())
    for ax, (dataset, panel) in zip(axes.flat, table.groupby("dataset", sort=False), strict=True):
        plot_methods(ax, panel, "coverage", "risk", xlabel="Coverage", ylabel=ylabel, title=dataset)
    seeds = sorted({seed for _, _, seed, _ in cases})
    return ExperimentResult(figure, table, {"seeds": seeds, "recipe": results[0]["recipe"]})


def draw_curves(config: ExperimentConfig) -> ExperimentResult:
    """The paper trains SelectiveNet once per coverage; the fast recipe once in all."""
    cases = [
        (name, method, 0, coverages)
        for name in config.select_datasets("cifar10", "cats-vs-dogs")
        for method in ("selectivenet", "softmax", "mc-dropout")
        for coverages in _group_coverages(
            _IMAGE_COVERAGES, config.is_paper and method == "selectivenet"
        )
    ]
    jobs = [
        _create_image_job(config, name, method, _get_training_coverage(coverages))
        for name, method, _, coverages in cases
    ]
    return _plot_risks(cases, config.runner.run_jobs(jobs), "Error on answered images")


def draw_concrete(config: ExperimentConfig) -> ExperimentResult:
    name = config.select_datasets("concrete")[0]
    cases = [
        (name, method, seed, coverages)
        for method in ("selectivenet", "mc-dropout")
        for coverages in _group_coverages(_CONCRETE_COVERAGES, method == "selectivenet")
        for seed in range(_CONCRETE_SEED_COUNTS[config.recipe])
    ]
    jobs = [
        config.create_job(
            name, method=method, coverage=_get_training_coverage(coverages), seed=seed
        )
        for _, method, seed, coverages in cases
    ]
    return _plot_risks(cases, config.runner.run_jobs(jobs), "Mean squared error on answered rows")


def draw_embedding(config: ExperimentConfig) -> ExperimentResult:
    name, methods = config.select_datasets("cifar10")[0], ("selectivenet", "softmax")
    jobs = [_create_image_job(config, name, method, DEFAULT_COVERAGE) for method in methods]
    results, frames = config.runner.run_jobs(jobs), []
    figure, axes = plots.create_figure(2, size=(5, 4.6))
    for ax, method, result in zip(axes.flat, methods, results, strict=True):
        points, label, abstain = (
            np.array(result["projection"][key]) for key in ("points", "label", "abstain")
        )
        ax.scatter(*points[~abstain].T, c=label[~abstain], cmap="tab10", s=6)
        ax.scatter(
            *points[abstain].T, c="black", marker="x", s=10, linewidths=0.6, label="abstained"
        )
        ax.set(title=f"{method}: t-SNE of the features", xticks=[], yticks=[])
        ax.legend(frameon=False)
        frame = pd.DataFrame(points, columns=["x", "y"])
        frames.append(frame.assign(method=method, label=label, abstain=abstain))
    settings = {"seed": 0, "coverage": DEFAULT_COVERAGE, "recipe": results[0]["recipe"]}
    return ExperimentResult(figure, pd.concat(frames), settings)
