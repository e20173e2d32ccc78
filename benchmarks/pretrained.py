"""A frozen pretrained backbone on CIFAR-10: 5,000 of the training images, and all 10,000 test images.

python benchmarks/pretrained.py [BACKBONE]
"""

import sys
import time

import numpy as np
from common import print_machine

from keras_risan.data import sources
from keras_risan.experiments.fits import fit_and_test

TRAINING_IMAGES = 5_000


def main(backbone: str = "dinov2-small") -> None:
    print_machine()
    data, start_time = sources.load_dataset("cifar10"), time.perf_counter()
    keep = data.split_labels == "test"
    keep[np.random.default_rng(0).choice(np.flatnonzero(~keep), TRAINING_IMAGES, False)] = True
    test = fit_and_test(data.take(keep), {"backbone": backbone, "d": 0.1})["test"]
    for coverage, error in test["risk_at_coverage"].items():
        print(f"error at coverage {coverage}: {error:.2%}")
    print(f"0-d-1 risk {test['cost_risk']:.4f}; {time.perf_counter() - start_time:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
