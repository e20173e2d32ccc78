"""Plots of selective classification results. Each draws on `ax`, or on a new figure."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from keras_risan import metrics
from keras_risan.utils.escaping import escape_control_characters
from keras_risan.utils.files import write_atomically
from keras_risan.utils.types import Json

MAX_LABELED_CLASSES = 20


def _shorten_label(label: str) -> str:
    """Keep both ends of a long label, since related classes often share a prefix."""
    return label if len(label) <= 24 else f"{label[:13]}\u2026{label[-10:]}"


def _prepare_axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def create_figure(
    column_count: int = 1, row_count: int = 1, size: tuple[float, float] = (5.2, 3.6)
) -> tuple[Figure, Any]:
    """Return a headless figure and its (rows, columns) axes, each of `size` inches."""
    figure = Figure(figsize=(size[0] * column_count, size[1] * row_count), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False)


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, in the format of the suffix of `path`."""
    # Matplotlib warns once per glyph that its font lacks.
    with (
        write_atomically(path) as partial,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        figure.savefig(partial)


def risk_coverage(
    losses: ArrayLike,
    confidence: ArrayLike,
    abstain: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the selective risk against the coverage.

    Args:
        losses: The loss of each row when it is answered: 0 or 1, or a squared error.
        confidence: A score per row. Rows are answered in descending order of it.
        abstain: The deployed decisions, which are marked as the operating point.
        label: The curve's name in the legend.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Example:
        >>> kr.plots.risk_coverage([0, 1, 0], [0.9, 0.6, 0.8]).figure.savefig("curve.png")
    """
    ax = _prepare_axes(ax)
    coverages = np.linspace(0.02, 1, 200)
    ax.plot(coverages, metrics.risk_at_coverage(losses, confidence, coverages), label=label)
    if abstain is not None and (risk := metrics.selective_risk(losses, abstain)) is not None:
        coverage = metrics.coverage(abstain)
        ax.plot(coverage, risk, "o", color="C3", label="operating point", clip_on=False)
    is_error_rate = bool(np.isin(np.asarray(losses), (0, 1)).all())
    ax.set(xlabel="Coverage (share answered)", xlim=(0, 1))
    ax.set_ylabel("Error among answered" if is_error_rate else "Mean squared error among answered")
    for axis in (ax.xaxis, ax.yaxis) if is_error_rate else (ax.xaxis,):
        axis.set_major_formatter(PercentFormatter(1))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left")
    return ax


def calibration(correct: ArrayLike, confidence: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plot a reliability diagram: accuracy against confidence, in bins of equal size.

    Args:
        correct: Whether the best guess of each row is right.
        confidence: The predicted probability that it is right.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Example:
        >>> kr.plots.calibration(decisions["best_guess"] == y, decisions["confidence"])
    """
    ax = _prepare_axes(ax)
    outcomes, probabilities = np.asarray(correct, float), np.asarray(confidence, float)
    bin_count = int(np.clip(len(probabilities) // 25, 1, 10))
    bins = np.array_split(np.argsort(probabilities, kind="stable"), bin_count)
    predicted = [probabilities[indices].mean() for indices in bins]
    observed = [outcomes[indices].mean() for indices in bins]
    low = min(*predicted, *observed, 0.9)
    ax.plot([low, 1], [low, 1], ":", color="gray", label="perfect calibration")
    ax.plot(predicted, observed, "o-", label="model")
    ax.locator_params(nbins=5)
    ax.set(xlabel="Confidence", ylabel="Accuracy")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="lower right")
    return ax


def confusion(counts: ArrayLike, classes: Sequence[Any], ax: Axes | None = None) -> Axes:
    """Plot a confusion matrix with an abstention column.

    Args:
        counts: A row per true class; a column per answered class, then one for abstentions.
        classes: The labels. They and the counts are drawn for at most 20 classes.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Example:
        >>> kr.plots.confusion(run.metrics["test"]["confusion"], run.config["classes"])
    """
    ax = _prepare_axes(ax)
    table = np.asarray(counts)
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    ax.set(xlabel="Answer", ylabel="True class")
    if len(classes) <= MAX_LABELED_CLASSES:
        names = [_shorten_label(escape_control_characters(label)) for label in classes]
        rotation: dict[str, Any] = {"rotation": 45, "ha": "right"} if len(names) > 4 else {}
        ax.set_xticks(range(len(names) + 1), [*names, "abstain"], parse_math=False, **rotation)
        ax.set_yticks(range(len(names)), names, parse_math=False)
        for (row, column), count in np.ndenumerate(table):
            if count or len(names) <= 4:
                color = "white" if shares[row, column] > 0.6 else "black"
                style: Any = {"ha": "center", "va": "center", "fontsize": 9, "in_layout": False}
                ax.text(column, row, f"{count:.0f}", color=color, **style)
    return ax


def plot_history(history: Sequence[Json], labels: Mapping[str, str], ax: Axes | None) -> Axes:
    """Plot by epoch each key of `labels` that `history` holds. A missing value leaves a gap."""
    ax = _prepare_axes(ax)
    for key, label in labels.items():
        values = np.array([epoch.get(key) for epoch in history], float)
        if np.isfinite(values).any():
            ax.plot(np.arange(len(values)) + 1, values, ".-", markersize=3, label=label)
    ax.set_xlabel("Epoch")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if len(labels) > 1 and ax.lines:
        ax.legend(frameon=False)
    return ax


def training(history: Sequence[Json], ax: Axes | None = None) -> Axes:
    """Plot the training and validation losses by epoch, each relative to its first value.

    Args:
        history: A mapping per epoch, with the keys `loss` and `validation_loss`.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Example:
        >>> kr.plots.training(run.metrics["history"])
    """
    ax = plot_history(history, {"loss": "training", "validation_loss": "validation"}, ax)
    for line in ax.lines:
        values = np.asarray(line.get_ydata(), float)
        line.set_ydata(values / (values[np.isfinite(values)][0] or 1))
    ax.relim()
    ax.autoscale_view()
    ax.set_ylabel("Loss, relative to the first epoch")
    return ax
