"""0-d-1 risk with many classes, beside calibrated softmax response. Both train with the defaults."""

from typing import Any

import numpy as np
from common import get_data_directory, print_machine

from keras_risan.data.sources import load_dataset
from keras_risan.experiments.fits import fit_and_test


def make_hundred_classes(rows: int = 5_000, columns: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian classes that overlap."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 100, rows)
    return rng.normal(size=(100, columns))[y] + 0.8 * rng.normal(size=(rows, columns)), y


def measure_risks(source: Any, method: str, cost: float, seeds: int) -> np.ndarray:
    options = [{"method": method, "d": cost, "seed": seed} for seed in range(seeds)]
    return np.array([fit_and_test(source, each)["test"]["cost_risk"] for each in options])


def main() -> None:
    print_machine()
    wine = get_data_directory() / "tables" / "winequality-white.csv"
    for name, source, cost, seeds in (
        (wine.name, str(wine), 0.5, 5),  # At 0.2 both abstain on every wine.
        ("digits", "digits", 0.2, 10),  # Its few errors need more seeds.
        ("100 classes", load_dataset(make_hundred_classes()), 0.2, 3),
    ):
        risan, softmax = (
            measure_risks(source, method, cost, seeds) for method in ("risan", "softmax")
        )
        error = np.std(risan - softmax, ddof=1) / seeds**0.5
        print(
            f"{name}, d = {cost}: RISAN {risan.mean():.4f}, softmax {softmax.mean():.4f}; "
            f"the gap's standard error is {error:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
