"""`risan compare`: methods on the same splits, network and budget."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats

from keras_risan import plots
from keras_risan.data import sources
from keras_risan.experiments.fits import CURVE_COVERAGES, create_fit_job
from keras_risan.experiments.jobs import JobRunner
from keras_risan.experiments.results import DEFAULT_DIRECTORY, ExperimentResult, plot_methods
from keras_risan.training.methods import get_method_name
from keras_risan.training.settings import Settings
from keras_risan.utils.errors import make_parameter_error
from keras_risan.utils.escaping import escape_control_characters
from keras_risan.utils.files import require_safe_output
from keras_risan.utils.progress import forward_logs
from keras_risan.utils.types import Json, MessageCallback, PathLike

logger = logging.getLogger(__name__)

_METRICS = ("accuracy", "coverage", "selective_risk", "cost_risk", "aurc", "augrc")
_RAW_METRICS = ("coverage", "selective_risk", "cost_risk")


def _tabulate_seeds(results: Sequence[Json]) -> pd.DataFrame:
    rows = [
        {name: result["test"][name] for name in _METRICS}
        | {f"raw_{name}": result["test"].get("raw_rule", {}).get(name) for name in _RAW_METRICS}
        | {"seconds": result["train_seconds"]}
        for result in results
    ]
    return pd.DataFrame(rows, dtype=float)


def summarize_methods(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the means over seeds, and each paired gap to the first method with a 95% interval."""
    first = next(iter(tables.values()))
    key = next(
        (name for name in ("cost_risk", "selective_risk") if first[name].notna().all()), "aurc"
    )
    rows = []
    for method, table in tables.items():
        gaps = table[key] - first[key]
        mean, half_width = gaps.mean(), stats.t.ppf(0.975, len(gaps) - 1) * gaps.sem()
        interval = {f"{key}_gap": mean, "gap_low": mean - half_width, "gap_high": mean + half_width}
        rows.append({"method": method, **table.mean(), **interval})
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _plot_curves(results: Mapping[str, Sequence[Json]], title: str) -> Any:
    curves = pd.concat(
        pd.DataFrame({"coverage": CURVE_COVERAGES, "method": method}).assign(
            risk=np.mean([result["curve"] for result in per_seed], axis=0)
        )
        for method, per_seed in results.items()
    )
    figure, ((ax,),) = plots.create_figure(size=(6.4, 4.4))
    plot_methods(
        ax, curves, "coverage", "risk", xlabel="Coverage", ylabel="Selective risk", title=title
    )
    return figure


def compare(
    dataset: sources.Source = "breast-cancer",
    methods: Sequence[Any] = ("risan", "selectivenet", "softmax"),
    seeds: int = 3,
    *,
    out: PathLike | None = None,
    scheduler: str | None = None,
    d: float | Sequence[float] | None = None,
    coverage: float | None = None,
    max_error: float | None = None,
    max_miss: float | None = None,
    costs: Mapping[str, Any] | None = None,
    delta: float = 0.05,
    positive: Any = None,
    per: str | None = None,
    label_noise: float = 0.0,
    rule: Literal["calibrated", "raw"] = "calibrated",
    target: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    columns: Mapping[str, str] | None = None,
    group: str | None = None,
    split_by: str | None = None,
    test: PathLike | None = None,
    image_size: int | None = None,
    data_dir: PathLike | None = None,
    encoding: str | None = None,
    na_labels: Literal["missing", "class"] | None = None,
    recipe: Literal["paper", "fast"] | None = None,
    backbone: Any = None,
    fine_tune: bool = False,
    effort: float = 1.0,
    epochs: int | None = None,
    augment: Literal["default", "none"] = "default",
    flip_labels: float = 0.0,
    devices: int = 1,
    overrides: Mapping[str, Any] | None = None,
    say: MessageCallback | None = None,
) -> pd.DataFrame:
    """Fit each method on the same splits, network and budget, once per seed.

    On a table, "risan" trains the same network as the others; pass `overrides={"stacking": True}`
    for its stacked ensemble.

    Args:
        dataset: As in `kr.train`.
        methods: Method names, model classes or functions.
        seeds: The number of seeds. Each draws another split, unless the data has its own test set.
        out: The directory for the table, the plot and the cached fits.
        scheduler: The address of a Dask cluster to run the fits on.
        d, coverage, max_error, max_miss, costs, delta, positive, per, label_noise, rule: The
            operating point, as in `kr.train`.
        target, task, columns, group, split_by, test, image_size, data_dir, encoding, na_labels: How
            the data is read, as in `kr.train`.
        recipe, backbone, fine_tune, effort, epochs, augment, flip_labels, devices, overrides: How
            each method is trained, as in `kr.train`.
        say: Receives each progress message.

    Returns:
        A row per method: its mean test metrics, those of its raw rule, and its gap to the first.

    Raises:
        RisanError: If the data or an argument is invalid.

    Example:
        >>> kr.compare("cases.csv", ["risan", "softmax"], seeds=5, d=0.2)
    """
    own_names = ("dataset", "methods", "seeds", "out", "scheduler", "say", "own_names")
    options = {name: value for name, value in locals().items() if name not in own_names}
    if seeds < 1:
        raise make_parameter_error("seeds", "at least 1", seeds)
    if not methods:
        raise make_parameter_error("methods", "a list of at least one method", methods)
    source = sources.describe_source(dataset)
    directory = Path(out) if out else DEFAULT_DIRECTORY / f"compare-{Path(source['name']).stem}"
    require_safe_output(directory / "compare.csv", [dataset, test])
    options["overrides"] = {"stacking": False, **(overrides or {})}
    settings = Settings.from_options(options)
    options |= vars(settings.read_options)  # With absolute paths, for a cluster's workers.
    with forward_logs(say):
        jobs = [
            create_fit_job(dataset, options | {"method": method, "seed": seed})
            for method in methods
            for seed in range(seeds)
        ]
        results = JobRunner(directory / "fits", scheduler).run_jobs(jobs)
        by_method = {
            get_method_name(method): results[index * seeds : (index + 1) * seeds]
            for index, method in enumerate(methods)
        }
        table = summarize_methods({name: _tabulate_seeds(rows) for name, rows in by_method.items()})
        logger.info("%s", table.to_string(index=False, float_format="%.4g", na_rep="-"))
        title = f"{escape_control_characters(source['name'])}, mean of {seeds} seeds"
        record = source | {"settings": replace(settings, method=list(by_method)).to_json()}
        record |= {"seeds": seeds, "recipe": results[0]["recipe"]}
        ExperimentResult(_plot_curves(by_method, title), table, record).write(directory, "compare")
    return table
