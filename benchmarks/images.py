"""The fast recipe on a named image set, beside the papers' VGG-16 in plain Keras.

python benchmarks/images.py cifar --seeds 3 --vgg-epochs 3
python benchmarks/images.py cifar10 --seeds 1 --vgg-epochs 300
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd
from common import build_plain_vgg16, measure_command, measure_training_throughput, print_machine

from keras_risan.training.paper_recipes import PAPER_RECIPES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--vgg-epochs", type=int, default=3)
    options, extra_arguments = parser.parse_known_args()
    print_machine()
    rows = []
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as directory:
            train = ["--dataset", options.dataset, "--recipe", "fast", "--d", 0.1, "--seed", seed]
            seconds, memory = measure_command("train", *train, "--out", directory, *extra_arguments)
            metrics = json.loads(Path(directory, "metrics.json").read_text())
        test = metrics["test"]
        row = {name: test[name] for name in ("accuracy", "coverage", "cost_risk")}
        row |= {"raw_cost_risk": test["raw_rule"]["cost_risk"], "seconds": seconds, "GB": memory}
        rows.append(row | {f"error% at {c}": 100 * r for c, r in test["risk_at_coverage"].items()})
    table = pd.DataFrame(rows)
    print(table.T.assign(mean=table.mean()).to_string(float_format="%.4f"))
    batch_size = PAPER_RECIPES[options.dataset].batch_size
    throughput = measure_training_throughput(build_plain_vgg16(len(test["per_class"])), batch_size)
    images = sum(metrics["roles"].values()) - test["n"]
    seconds = options.vgg_epochs * images / throughput
    print(
        f"\nPlain VGG-16 trains on {throughput:.0f} images a second (15 steps timed), so "
        f"{options.vgg_epochs} epochs of {images:,} take {seconds:,.0f} s."
    )


if __name__ == "__main__":
    main()
