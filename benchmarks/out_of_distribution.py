"""What the out-of-distribution guard rejects, of familiar and of unfamiliar inputs.

Image runs train on the published training splits with seed 0, and are shown the published test
splits; "unguarded" is the same policy without the guard. `tables` needs no training, and reads
`$RISAN_TEST_DATA`.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import keras_risan as kr
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset
from keras_risan.data.splits import split_dataset
from keras_risan.predictors.pipeline import build_pipeline
from keras_risan.selection.scores import OUT_OF_DISTRIBUTION, ScoreMetadata, Scores

CIFAR_CATS_AND_DOGS, CIFAR_VEHICLES, CIFAR_OTHER_ANIMALS = [3, 5], [0, 1, 8, 9], [2, 4, 6, 7]
FIRST_CLASSES, ALL_CLASSES = [0, 1, 2], list(range(10))
TABLE_TARGETS = {
    "tables/ionosphere.data": None,
    "tables/wbc.csv": "diagnosis",
    "tables/Telco-Customer-Churn.csv": "Churn",
    "tables/spambase.data": None,
    "tables/magic04.data": None,
    "large_tables/adult.csv.gz": None,
}


def load_images(
    name: str, split: str, classes: list[int], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first `count` images of `classes`, as 32x32 RGB, and their labels."""
    import tensorflow_datasets as tfds

    stop = min(12 * count // len(classes), 10_000 if split == "test" else 50_000)
    data = tfds.as_numpy(tfds.load(name, split=f"{split}[:{stop}]", batch_size=-1))
    indices = np.flatnonzero(np.isin(data["label"], classes))[:count]
    images = data["image"][indices]
    if name == "mnist":
        images = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, axis=3)
    return images, data["label"][indices]


def report_answered_shares(
    training: tuple[np.ndarray, np.ndarray], shown: dict[str, np.ndarray], **options: object
) -> None:
    with tempfile.TemporaryDirectory() as directory:
        pipeline = kr.train(training, d=0.2, seed=0, out=Path(directory, "run"), **options).pipeline
        unguarded = replace(pipeline.policy, rejects_out_of_distribution=False)
        for name, images in shown.items():
            scores = pipeline.compute_scores(images)
            shares = [
                1 - policy.decide(scores).abstain.mean() for policy in (pipeline.policy, unguarded)
            ]
            print(
                f"  {name} ({len(images):,}): {shares[0]:.1%} answered; {shares[1]:.1%} unguarded",
                flush=True,
            )


def measure_pretrained(row_count: int) -> None:
    print(f"resnet18 on {row_count:,} CIFAR-10 cats and dogs:")
    shown = {
        "cats and dogs": load_images("cifar10", "test", CIFAR_CATS_AND_DOGS, 800)[0],
        "vehicles": load_images("cifar10", "test", CIFAR_VEHICLES, 400)[0],
        "other animals": load_images("cifar10", "test", CIFAR_OTHER_ANIMALS, 400)[0],
    }
    training = load_images("cifar10", "train", CIFAR_CATS_AND_DOGS, row_count)
    report_answered_shares(training, shown, backbone="resnet18")


def measure_from_scratch(name: str, other_name: str, row_count: int, epochs: int) -> None:
    print(f"From scratch on {row_count:,} images of three {name} classes:")
    rng, shape = np.random.default_rng(0), (500, 32, 32, 3)
    shown = {
        "the same classes": load_images(name, "test", FIRST_CLASSES, 2_000)[0],
        other_name: load_images(other_name, "test", ALL_CLASSES, 1_000)[0],
        "uniform noise": rng.integers(0, 256, shape, "uint8"),
        "Gaussian noise": rng.normal(128, 50, shape).clip(0, 255).astype("uint8"),
    }
    report_answered_shares(
        load_images(name, "train", FIRST_CLASSES, row_count), shown, epochs=epochs
    )


class ConstantPredictor:
    """Stands in for a model, on which the guard for tables does not depend."""

    score_metadata = ScoreMetadata([0, 1])

    def compute_scores(self, x: np.ndarray) -> Scores:
        return Scores(np.zeros((len(x), 2), "float32"), np.ones((len(x), 1), "float32"))


def measure_tables(seed_count: int = 3) -> None:
    """Print the rejected share of the test rows, and of those with each column shuffled."""
    for name, target in TABLE_TARGETS.items():
        table = load_dataset(Path(os.environ["RISAN_TEST_DATA"], name), ReadOptions(target=target))
        shares = []
        for seed in range(seed_count):
            data, split = split_dataset(table, seed)
            rows = split.development
            pipeline = build_pipeline(
                data.schema, ConstantPredictor(), data.x, data.y, rows, rows, groups=split.groups
            )
            familiar = data.x[split.test]
            shuffled = np.random.default_rng(seed).permuted(familiar, axis=0)
            reasons = [pipeline.compute_scores(x).reason for x in (familiar, shuffled)]
            shares.append(np.mean(np.equal(reasons, OUT_OF_DISTRIBUTION), axis=1))
        print(
            "{}: {:.1%} of test rows, {:.1%} of shuffled rows".format(
                name, *np.mean(shares, axis=0)
            )
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["resnet18", "cifar10", "mnist", "tables"])
    parser.add_argument("--rows", type=int, help="By default 400 for resnet18, otherwise 1,000.")
    parser.add_argument("--epochs", type=int, default=5, help="For training from scratch.")
    arguments = parser.parse_args()
    if arguments.task == "tables":
        measure_tables()
    elif arguments.task == "resnet18":
        measure_pretrained(arguments.rows or 400)
    else:
        other = "mnist" if arguments.task == "cifar10" else "cifar10"
        measure_from_scratch(arguments.task, other, arguments.rows or 1_000, arguments.epochs)
