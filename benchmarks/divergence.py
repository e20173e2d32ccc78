"""The growth of |f| under RISAN's plateau schedule, shown on the paper's heads alone.

The paper's heads, loss and optimizer train in float32 on 9,000 generated vectors, behind one dense
layer. By default the schedule is that of the authors' code, with no periodic halving.

python benchmarks/divergence.py [MAX_PERIOD]
"""

import sys

import numpy as np
from common import print_machine

from keras_risan.data.sources import load_dataset
from keras_risan.training.fitting import fit_plan
from keras_risan.training.paper_recipes import PAPER_RECIPES
from keras_risan.training.plan import TrainingPlan
from keras_risan.training.settings import Settings

KEYS = ("accuracy", "mean_abs_f", "mean_rho", "plateau_loss", "learning_rate")


def main(max_period: int = 0) -> None:
    print_machine()
    rng = np.random.default_rng(0)
    y = np.arange(12_500) % 2
    data = load_dataset((rng.normal(size=(len(y), 16)) + 0.8 * y[:, None], y))
    overrides = PAPER_RECIPES["cifar"].to_json() | {"max_period": max_period}
    overrides |= {"backbone": "mlp", "widths": [64], "batch_norm": True}
    settings = Settings.from_options({"d": 0.1, "recipe": "paper", "overrides": overrides})
    history = fit_plan(TrainingPlan.create(data, settings)).history
    print(f"max_period={max_period}\nepoch", *KEYS)
    for epoch, logs in enumerate(history, 1):
        if epoch % 25 == 0 or "diverged" in logs:
            values = (f"{logs[key]:.4g}" for key in KEYS)
            print(epoch, *values, "diverged" * ("diverged" in logs), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
