"""Localization: does a class map peak on the planted patch that determines the class?

python benchmarks/planted_patches.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import keras_risan as kr
from keras_risan.gradcam import MAP_TYPES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.patches import measure_patch_hits
from support.synthetic import make_patch_images

# Name: the seeds, the numbers of training and test images, and the options of `kr.train`.
NETWORKS = {
    "small-cnn": ((10,), 500, 200, {"epochs": 6}),
    "resnet18": ((10,), 200, 40, {"backbone": "resnet18", "image_size": 160}),
}


def main() -> None:
    for name, (seeds, training_count, test_count, options) in NETWORKS.items():
        for seed in seeds:
            with tempfile.TemporaryDirectory() as directory:
                data = make_patch_images(training_count)[:2]
                run = kr.train(data, seed=seed, out=Path(directory) / "run", **options)
                for map in MAP_TYPES:
                    one, two = (
                        np.mean(measure_patch_hits(run, map, has_both, test_count))
                        for has_both in (False, True)
                    )
                    print(f"{name}, seed {seed}, {map}: one patch {one:.1%}, two {two:.1%}")


if __name__ == "__main__":
    main()
