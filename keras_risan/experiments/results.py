"""The output of an experiment: a plot, its numbers and its settings."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keras_risan import plots
from keras_risan.runs.format import get_package_versions
from keras_risan.utils.csv_output import write_csv
from keras_risan.utils.files import write_json
from keras_risan.utils.types import Json

logger = logging.getLogger(__name__)

DEFAULT_DIRECTORY = Path("figures")


@dataclass(frozen=True)
class ExperimentResult:
    figure: Figure
    table: pd.DataFrame
    settings: Json

    def write(self, directory: Path, name: str) -> None:
        plots.save_figure(self.figure, directory / f"{name}.png")
        write_csv([self.table], directory / f"{name}.csv")
        write_json(directory / f"{name}.json", self.settings | {"versions": get_package_versions()})
        logger.info("Wrote %s.png, its numbers (.csv) and its settings (.json).", directory / name)


def plot_methods(ax: Axes, table: pd.DataFrame, x: str, y: str, **labels: str) -> None:
    """Draw column `y` against column `x`, with one line per value of the column `method`."""
    for method, rows in table.groupby("method", sort=False):
        line = rows.sort_values(x)
        ax.plot(line[x], line[y], ".-", label=method)
    ax.set(**labels)
    ax.title.set_parse_math(False)
    ax.legend(frameon=False)
