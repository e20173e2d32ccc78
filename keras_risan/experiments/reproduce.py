"""`risan reproduce`: the registry of figures."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from keras_risan.experiments.config import ExperimentConfig
from keras_risan.experiments.figures import heat_maps, large_sets, selectivenet, sine, small_tables
from keras_risan.experiments.jobs import JobRunner
from keras_risan.experiments.results import DEFAULT_DIRECTORY
from keras_risan.utils.errors import make_unknown_choice_error

FIGURES = {
    "fig3": sine.draw_fig3,
    "fig4": small_tables.draw_fig4,
    "fig5": large_sets.draw_fig5,
    "fig6": large_sets.draw_fig6,
    "fig7": heat_maps.draw_fig7,
    "fig8": heat_maps.draw_fig8,
    "selectivenet-curves": selectivenet.draw_curves,
    "selectivenet-concrete": selectivenet.draw_concrete,
    "selectivenet-embedding": selectivenet.draw_embedding,
}
_ALIASES = {"fig3a": "fig3", "fig3b": "fig3"}


def reproduce(
    figure: str,
    recipe: str = "paper",
    datasets: Sequence[str] | None = None,
    epochs: int | None = None,
    out: Path = DEFAULT_DIRECTORY,
    data_dir: str | None = None,
    scheduler: str | None = None,
    methods: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Write `FIGURE-RECIPE.png`, `.csv` and `.json` into `out`, and return the numbers."""
    name = f"fig{figure}" if figure[:1].isdigit() else figure.lower()
    if (name := _ALIASES.get(name, name)) not in FIGURES:
        raise make_unknown_choice_error("figure", figure, FIGURES)
    config = ExperimentConfig(
        recipe, JobRunner(out / "fits", scheduler), datasets, epochs, data_dir, methods
    )
    result = FIGURES[name](config)
    if result.figure.get_layout_engine():
        result.figure.suptitle(f"{name} ({config.label})")
    else:
        result.figure.text(0.995, 0.002, config.label, ha="right", va="bottom", fontsize=6)
    result.settings.update(figure=name, protocol=config.label, epochs=epochs)
    result.write(out, f"{name}-{recipe}")
    return result.table
