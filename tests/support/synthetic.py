"""Small generated data sets whose true labels are known."""

import numpy as np
import pandas as pd
from PIL import Image
from scipy.special import expit

PATCH_SIZE = 8
PATCH_COLORS = np.array([[255, 40, 40], [40, 40, 255]])
PATCH_CLASSES = ["<b>red$", "blue"]


def make_patient_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    age, dose = rng.integers(18, 90, row_count), rng.normal(10, 3, row_count).round(2)
    site = rng.choice(["North", "South", "Île"], row_count)
    sick = rng.random(row_count) < expit((age - 60) / 5 + (dose - 10) / 3 + (site == "South"))
    return pd.DataFrame(
        {
            "case id": [f"{seed}{row:05d}" for row in range(row_count)],
            "age": age,
            "dose (mg)": np.where(rng.random(row_count) < 0.05, np.nan, dose),
            "site": site,
            "smoker": rng.random(row_count) < 0.3,
            "seen": (np.datetime64("2020-01-01") + rng.integers(0, 900, row_count)).astype(str),
            "note": [f"saw patient {row} today" for row in range(row_count)],
            "outcome": np.where(sick, "sick", "well"),
        }
    )


def make_logistic_data(row_count, seed=0, slope=2.5):
    """Return two features, labels, and the true posterior of class 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2)).astype("float32")
    posterior = expit(slope * x[:, 0])
    return x, (rng.random(row_count) < posterior).astype(int), posterior


def make_blobs(row_count, class_count, seed=0, deviation=1.0):
    centers = np.random.default_rng(99).normal(size=(class_count, 12)) * 1.2
    y = np.arange(row_count) % class_count
    noise = deviation * np.random.default_rng(seed).normal(size=(row_count, 12))
    return (centers[y] + noise).astype("float32"), y


def make_backbone(*shape):
    import keras

    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input(shape or (2,)), keras.layers.Dense(16, "relu")])


def insert_patches(images, labels, corners):
    for image, label, (top, left) in zip(images, labels, corners, strict=True):
        image[top : top + PATCH_SIZE, left : left + PATCH_SIZE] = PATCH_COLORS[label]
    return images


def make_patch_images(row_count, seed=0):
    """Return noise images with a colored patch that sets the class, labels, and patch corners."""
    rng = np.random.default_rng(seed)
    y, corners = np.arange(row_count) % 2, rng.integers(0, 32 - PATCH_SIZE + 1, (row_count, 2))
    noise = rng.integers(60, 190, (row_count, 32, 32, 3), "uint8")
    return insert_patches(noise, y, corners), y, corners


def write_images(directory, x, y):
    for index, (image, label) in enumerate(zip(x, y, strict=True)):
        (directory / PATCH_CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / PATCH_CLASSES[label] / f"{index:04d}.png")
