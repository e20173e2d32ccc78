"""One run per target coverage, tabulated beside the baselines, as SelectiveNet's `train.py` does."""

import logging
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_risan import metrics
from keras_risan.runs.directory import DEFAULT_PARENT_DIRECTORY, require_new_directory
from keras_risan.selection.policy import compute_row_losses
from keras_risan.utils.csv_output import write_csv
from keras_risan.workflows.run import Run
from keras_risan.workflows.train import train

logger = logging.getLogger(__name__)

BASELINES = ("softmax", "mc-dropout")


def _compute_test_risks(run: Run, coverages: Sequence[float]) -> Any:
    test = run.score_store.rows[run.score_store.roles == "test"]
    decisions = run.pipeline.policy.decide(test.scores)
    return metrics.risk_at_coverage(
        compute_row_losses(decisions, test.y), decisions.score, coverages
    )


def train_coverages(
    coverages: Sequence[float],
    method: str = "selectivenet",
    out: Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Train `method` for each of `coverages` and each baseline once, in run directories under `out`.

    Returns:
        The test risk of each method, with the test rows ranked and cut at each coverage.
    """
    directory = out or DEFAULT_PARENT_DIRECTORY / f"coverages-{datetime.now():%Y%m%d-%H%M%S}"
    require_new_directory(directory)
    runs = [
        train(method=method, coverage=value, out=directory / f"coverage-{value:g}", **options)
        for value in coverages
    ]
    risks = [_compute_test_risks(run, [value]) for run, value in zip(runs, coverages, strict=True)]
    table = pd.DataFrame({"coverage": coverages, method: np.concatenate(risks)})
    for baseline in BASELINES[not runs[0].config["classes"] :]:  # Softmax cannot regress.
        run = train(method=baseline, coverage=coverages[0], out=directory / baseline, **options)
        table[baseline] = _compute_test_risks(run, coverages)
    write_csv([table], directory / "coverages.csv")
    logger.info(
        "\nTest risk at each coverage:\n%s", table.to_string(index=False, float_format="%.4g")
    )
    logger.info("\nThe runs and this table are in %s", directory)
    return table
