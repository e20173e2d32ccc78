"""The charts of the run report, as SVG data URLs."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from keras_risan import plots
from keras_risan.metrics import cost_risk, risk_at_coverage
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import (
    Decisions,
    compute_passed_mask,
    compute_row_costs,
    compute_row_losses,
)
from keras_risan.utils.types import Array, Json

# Text stays text, so the browser's fonts draw every script. The salt makes ids reproducible.
_SVG_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "risan"}
# Fixed margins halve the time of a chart: automatic layout draws it twice.
_MARGINS = {"left": 0.16, "right": 0.96, "bottom": 0.15, "top": 0.96}


def _render_svg(draw: Callable[..., Axes], has_long_labels: bool = False) -> str:
    figure = Figure(figsize=(5.2, 3.4), layout="constrained" if has_long_labels else None)
    draw(ax=figure.subplots(gridspec_kw=None if has_long_labels else _MARGINS))
    buffer = io.BytesIO()
    with (
        matplotlib.rc_context(_SVG_STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # Missing glyphs.
    ):
        metadata = dict.fromkeys(("Date", "Creator", "Type", "Format"))
        figure.savefig(buffer, format="svg", metadata=metadata)
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _plot_risk_curve(losses: Array, decisions: Decisions, ax: Axes) -> Axes:
    top = plots.risk_coverage(losses, decisions.score, decisions.abstain, ax=ax).get_ylim()[1]
    ax.set_ylim(-0.02 * top, top)  # Without errors, the automatic range would be half negative.
    return ax


def plot_cost_curve(costs: Array, decisions: Decisions, review_cost: float, ax: Axes) -> Axes:
    """Plot the mean cost per case, including reviews, against the coverage."""
    coverages = np.linspace(0.005, 1, 200)
    answer_costs = risk_at_coverage(costs, decisions.score, coverages)
    ax.plot(coverages, coverages * answer_costs + (1 - coverages) * review_cost)
    deployed = 1 - decisions.abstain.mean(), cost_risk(costs, decisions.abstain, review_cost)
    ax.plot(*deployed, "o", color="C3", label="operating point", clip_on=False)
    ax.set(xlabel="Coverage (share answered)", ylabel="Cost per case", xlim=(0, 1), ylim=(0, None))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="best")
    return ax


def _plot_band_history(history: Sequence[Json], ax: Axes) -> Axes:
    plots.plot_history(history, {"mean_abs_f": "mean |f|", "mean_rho": "mean \u03c1"}, ax)
    ax.set(ylabel="Score and rejection band", ylim=(0, None))
    return ax


def _plot_selection_history(history: Sequence[Json], is_regression: bool, ax: Axes) -> Axes:
    risk_name = "mean squared error" if is_regression else "error"
    risk_ax = ax.twinx()
    plots.plot_history(history, {"coverage": "coverage"}, ax).set_ylim(0, 1.02)
    plots.plot_history(history, {"selective_risk": "risk"}, risk_ax).set_ylim(bottom=0)
    ax.set_ylabel("Coverage", color="C0")
    risk_ax.set_ylabel(f"Selective risk ({risk_name})", color="C1")
    risk_ax.spines["right"].set_visible(True)
    for line in risk_ax.lines:
        line.set_color("C1")
    for axes in (ax, risk_ax):
        axes.set_position((0.15, 0.15, 0.69, 0.81))
    for axes in (ax,) if is_regression else (ax, risk_ax):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _plot_learning_rate(history: Sequence[Json], ax: Axes) -> Axes:
    plots.plot_history(history, {"learning_rate": "learning rate"}, ax)
    ax.set(ylabel="Learning rate", ylim=(0, None))
    return ax


def render_training_charts(history: Sequence[Json], is_regression: bool) -> dict[str, str]:
    """Return by title each training chart that `history` has values for."""
    keys = {key for epoch in history for key, value in epoch.items() if value is not None}
    charts = {
        "Loss": ("loss", partial(plots.training, history)),
        "Coverage and selective risk": (
            "coverage",
            partial(_plot_selection_history, history, is_regression),
        ),
        "Mean |f| and \u03c1": ("mean_abs_f", partial(_plot_band_history, history)),
        "Learning rate": ("learning_rate", partial(_plot_learning_rate, history)),
    }
    return {title: _render_svg(draw) for title, (key, draw) in charts.items() if key in keys}


def render_test_charts(
    metrics: Json, classes: Sequence[Any] | None, decisions: Decisions, y: Array
) -> dict[str, str]:
    """Return the charts of the test rows, by name."""
    losses, policy = compute_row_losses(decisions, y), metrics["policy"]
    charts = {"curve": _render_svg(partial(_plot_risk_curve, losses, decisions))}
    if (review_cost := OperatingPoint.from_json(policy["point"]).review_cost) is not None:
        costs = compute_row_costs(decisions, y, policy["cost_matrix"])
        charts["cost"] = _render_svg(partial(plot_cost_curve, costs, decisions, review_cost))
    if classes is None:
        return charts
    confusion = partial(plots.confusion, metrics["test"]["confusion"], classes)
    charts["confusion"] = _render_svg(confusion, has_long_labels=True)
    if (passed := compute_passed_mask(decisions)).any():  # Other rows have no confidence.
        reliability = partial(plots.calibration, 1 - losses[passed], decisions.confidence[passed])
        charts["calibration"] = _render_svg(reliability)
    return charts
