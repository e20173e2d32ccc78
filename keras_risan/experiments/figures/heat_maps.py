"""RISAN's Figs. 7 and 8. They need the trained networks, so each fit is an ordinary run."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_risan.experiments.config import ExperimentConfig
from keras_risan.experiments.fits import create_plan
from keras_risan.experiments.results import ExperimentResult
from keras_risan.explanation.heatmap_plots import convert_to_rgb, draw_panels
from keras_risan.explanation.images import build_panels
from keras_risan.training.progress_bar import format_duration
from keras_risan.utils.types import Array
from keras_risan.workflows.run import Run
from keras_risan.workflows.train import resume, train

logger = logging.getLogger(__name__)

_SEPARATE_NETWORKS = "risan-separate"
_FIELDS = ("abstain", "best_guess", "confidence", "f", "rho")


def _train_run(config: ExperimentConfig, name: str, method: str) -> Run:
    job = config.create_job(name, method=method)
    directory = config.runner.cache_directory / job.cache_key
    if (directory / "config.json").exists():
        return resume(directory)
    logger.info(
        "%s: expect roughly %s on two cores.", job.title, format_duration(2 * job.estimated_seconds)
    )
    return train(name, out=directory, **config.build_options(name, method=method))


def _draw_rows(rows: Sequence[tuple[str, Run, Array]]) -> ExperimentResult:
    panels, records = [], []
    for title, run, image in rows:
        panel = build_panels(run.pipeline, [convert_to_rgb(image)], image[None])[0][0]
        panels.append(panel._replace(caption=f"{title}. {panel.caption}"))
        outputs = run.model.predict(image[None])
        records.append({"row": title} | {key: outputs[key][0] for key in _FIELDS if key in outputs})
    settings = {"seed": 0, "recipe": rows[0][1].config["recipe"]}
    return ExperimentResult(draw_panels(panels), pd.DataFrame(records), settings)


def draw_fig7(config: ExperimentConfig) -> ExperimentResult:
    """Draw the least confident test image of each class."""
    rows = []
    for name in config.select_datasets("cats-vs-dogs", "cbis-ddsm"):
        run = _train_run(config, name, _SEPARATE_NETWORKS)
        labels, first_indices = np.unique(run.examples.y, return_index=True)
        for label, index in zip(labels[:2], first_indices[:2], strict=True):
            title = f"{Path(name).stem}: {run.config['classes'][label]}"
            rows.append((title, run, run.examples.x[index]))
    return _draw_rows(rows)


def draw_fig8(config: ExperimentConfig) -> ExperimentResult:
    """Draw the top half of one class's most confident image above the bottom half of the other's."""
    name = config.select_datasets("cats-vs-dogs")[0]
    risan, softmax = (
        _train_run(config, name, method) for method in (_SEPARATE_NETWORKS, "softmax")
    )
    plan = create_plan(name, config.build_options(name))
    x, y = plan.data.x[plan.split.test[:500]], plan.data.y[plan.split.test[:500]]
    probabilities = risan.model.predict(x)["probabilities"]
    lower, upper = (x[np.argmax(probabilities[:, label] * (y == label))] for label in (0, 1))
    composite = np.concatenate([upper[: len(upper) // 2], lower[len(upper) // 2 :]])
    return _draw_rows([("RISAN", risan, composite), ("Cross-entropy", softmax, composite)])
