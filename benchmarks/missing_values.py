"""The confidence of answers when one column arrives empty, with and without its guard.

Each column of the test rows is blanked in turn. The overconfidence is the mean confidence of the
answers minus their accuracy, in points, for the column at which it is largest.

python benchmarks/missing_values.py
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from common import get_data_directory, print_machine

from keras_risan.experiments.fits import create_plan
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.selection.guards.missing_value import MissingValueGuard
from keras_risan.training.fitting import fit_plan

TABLES = (
    "tables/Telco-Customer-Churn.csv",
    "tables/magic04.data",
    "tables/spambase.data",
    "large_tables/adult.csv.gz",
    "large_tables/churn.csv.gz",
    "large_tables/student_dropout.csv.gz",
)
MIN_ANSWER_COUNT = 100


def measure_overconfidence(pipeline: SelectivePipeline, x: np.ndarray, y: np.ndarray) -> float:
    decisions = pipeline.decide(x)
    gaps = (decisions.confidence - (decisions.guess == y))[~decisions.abstain]
    return 100 * gaps.mean() if len(gaps) >= MIN_ANSWER_COUNT else np.nan


def measure_table(name: str) -> dict[str, float]:
    plan = create_plan(str(get_data_directory() / name), {"d": 0.2})
    guarded = fit_plan(plan).pipeline
    guards = [guard for guard in guarded.guards if not isinstance(guard, MissingValueGuard)]
    unguarded = replace(guarded, guards=guards)
    x, y = plan.data.x[plan.split.test], plan.data.y[plan.split.test]
    gaps = []
    for slots in plan.data.schema.feature_slices:
        blanked = x.copy()
        blanked[:, slots] = np.nan
        gaps.append([measure_overconfidence(item, blanked, y) for item in (unguarded, guarded)])
    return {
        "columns": len(gaps),
        "refused": np.isnan(gaps)[:, 1].sum(),
        "complete rows": measure_overconfidence(guarded, x, y),
        **dict(zip(("unguarded", "guarded"), np.nanmax(gaps, axis=0), strict=True)),
        "% of test rows lost": 100
        * (guarded.decide(x).abstain != unguarded.decide(x).abstain).mean(),
    }


if __name__ == "__main__":
    print_machine()
    print(pd.DataFrame({name: measure_table(name) for name in TABLES}).T.round(2).to_string())
