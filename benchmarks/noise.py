"""Accuracy on clean test images after training on `cifar` with 20% and 40% of its labels flipped.

Every method has the fast recipe's network and budget. Each is scored twice from one training: as the
default trainer leaves it, which may restore an earlier epoch, and after its last epoch.

python benchmarks/noise.py [SHARE ...]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from common import print_machine

from keras_risan.experiments.fits import create_plan
from keras_risan.training.fitting import compute_labeled_scores, fit_plan
from keras_risan.training.plan import TrainingPlan

METHODS = ("risan", "selectivenet", "dac", "softmax")


def measure_accuracy(plan: TrainingPlan, checkpoint: Path) -> float:
    pipeline = fit_plan(plan, checkpoint).pipeline
    test = compute_labeled_scores(plan, pipeline, plan.split.test)
    return 100 * float((pipeline.policy.decide(test.scores).guess == test.y).mean())


def main() -> None:
    print_machine()
    for share in map(float, sys.argv[1:] or (0.2, 0.4)):
        for method in METHODS:
            options = {"recipe": "fast", "method": method, "flip_labels": share, "coverage": 0.8}
            plan = create_plan("cifar", options)
            last_epoch_plan = replace(plan, recipe=plan.recipe.with_overrides({"evidence": 1e9}))
            with tempfile.TemporaryDirectory() as directory:
                checkpoint = Path(directory, "checkpoint.npz")
                accuracies = {
                    "default": measure_accuracy(plan, checkpoint),
                    "last epoch": measure_accuracy(last_epoch_plan, checkpoint),
                }
            print(f"{share:.0%} flipped, {method}:", accuracies, flush=True)


if __name__ == "__main__":
    main()
