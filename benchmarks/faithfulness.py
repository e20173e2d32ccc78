"""Faithfulness of the heat maps on cats against dogs, for a pretrained and a from-scratch network.

python benchmarks/faithfulness.py [DIRECTORY]

Each network is trained into DIRECTORY (default: runs/faithfulness), unless it is there already.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

import keras_risan as kr
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset
from keras_risan.gradcam import MAP_TYPES

# Name: the number of images to train on, the number to check, and the options of `kr.train`.
NETWORKS = {
    "resnet18": (600, 200, {"backbone": "resnet18", "image_size": 160}),
    "small-cnn": (8_000, 400, {"epochs": 12}),
}
HELD_OUT_COUNT = 1_000
MIN_CONFIDENCE = 0.95
SHUFFLED_COUNT = 50


def load_shuffled_images() -> tuple[np.ndarray, np.ndarray]:
    data = load_dataset("cats-vs-dogs", ReadOptions())
    order = np.random.default_rng(0).permutation(len(data.y))
    return data.x[order], np.array(data.classes)[data.y[order]]


def load_or_train(directory: Path, name: str, x: np.ndarray, y: np.ndarray) -> kr.Run:
    if (directory / name).exists():
        return kr.load(directory / name)
    count, _, options = NETWORKS[name]
    return kr.train((x[:count], y[:count]), d=0.1, seed=0, out=directory / name, **options)


def mask_hottest_squares(x: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Return each image with its hottest square, a third of the side, set to the mean color."""
    x, side = x.copy(), x.shape[1] // 3
    for image, heat_map in zip(x, maps, strict=True):
        totals = cv2.boxFilter(heat_map, -1, (side, side), anchor=(0, 0))[: 1 - side, : 1 - side]
        top, left = np.unravel_index(totals.argmax(), totals.shape)
        image[top : top + side, left : left + side] = image.mean(axis=(0, 1))
    return x


def compute_correlations(first: np.ndarray, second: np.ndarray) -> list[float]:
    """Return Pearson's correlation of each pair of maps in which neither is constant."""
    pairs = zip(first, second, strict=True)
    return [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs if np.ptp(a) and np.ptp(b)]


def check_maps(run: kr.Run, x: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    decisions = run.pipeline.decide(x)
    is_confident = ~decisions.abstain & (decisions.confidence >= MIN_CONFIDENCE)
    confident, uncertain = x[is_confident], x[decisions.abstain]
    guess, uncertain_guess = decisions.guess[is_confident], decisions.guess[decisions.abstain]
    print(f"  {len(confident)} confident answers, {len(uncertain)} abstentions")

    def compute_log_odds(images: np.ndarray) -> np.ndarray:
        logits = run.policy.compute_class_logits(run.pipeline.compute_scores(images))
        return (logits[:, 1] - logits[:, 0]) * (2 * guess - 1)

    def explain_guesses(images: np.ndarray, guesses: np.ndarray, map: str) -> list[np.ndarray]:
        """Return the maps of the guessed class, of the other class, and of abstention."""
        maps = np.stack(list(kr.explain(run, images, map=map).values()), axis=1)
        rows = np.arange(len(images))
        return [maps[rows, guesses], maps[rows, 1 - guesses], maps[:, 2]]

    log_odds = compute_log_odds(confident)
    noise = rng.random(confident.shape[:3])
    random_drops = log_odds - compute_log_odds(mask_hottest_squares(confident, noise))
    print(f"  log-odds {log_odds.mean():.2f}; masking a random square: -{random_drops.mean():.2f}")
    original_maps = {}
    for map in MAP_TYPES:
        answered, other, abstention = explain_guesses(confident, guess, map)
        original_maps[map] = answered[:SHUFFLED_COUNT]
        is_higher = answered.max(axis=(1, 2)) > other.max(axis=(1, 2))
        drops = log_odds - compute_log_odds(mask_hottest_squares(confident, answered))
        print(f"  {map}: the answered class has the higher peak in {is_higher.mean():.1%}")
        print(
            f"    masking the hottest square: -{drops.mean():.2f}, more than a random one in "
            f"{np.mean(drops > random_drops):.0%}"
        )
        print(f"    mean abstention peak of these answers {abstention.max(axis=(1, 2)).mean():.3f}")
        _, losing, abstention = explain_guesses(uncertain, uncertain_guess, map)
        print(
            f"    abstentions: mean peak {abstention.max(axis=(1, 2)).mean():.2f}, correlation with "
            f"the losing class's map {np.mean(compute_correlations(abstention, losing)):.2f}"
        )
    for weight in run.model.weights:
        if weight.name == "kernel":
            weight.assign(rng.permutation(np.ravel(weight)).reshape(weight.shape))
    for map, original in original_maps.items():
        shuffled = explain_guesses(confident[:SHUFFLED_COUNT], guess[:SHUFFLED_COUNT], map)[0]
        correlations = compute_correlations(original, shuffled)
        print(
            f"  {map} with shuffled kernels: {len(original) - len(correlations)} of {len(original)} "
            f"maps are blank; the rest correlate by {np.mean(correlations or [np.nan]):.2f}"
        )


def main(directory: str = "runs/faithfulness") -> None:
    x, y = load_shuffled_images()
    for name, (_, count, _) in NETWORKS.items():
        print(name)
        check_maps(load_or_train(Path(directory), name, x, y), x[-HELD_OUT_COUNT:][:count])


if __name__ == "__main__":
    main(*sys.argv[1:])
