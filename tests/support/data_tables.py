"""Generated tables whose rows are not independent draws. The label is the last column."""

from pathlib import Path

import numpy as np
import pandas as pd

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset


def load_text(content, name="t.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(name, ReadOptions(**options))


def assert_same_rows(actual, expected):
    np.testing.assert_array_equal(actual.x, expected.x)
    assert (actual.y.tolist(), actual.classes) == (expected.y.tolist(), expected.classes)


def make_independent_rows(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)).round(4), columns=["a", "b", "c"])
    return frame.assign(y=np.where(frame["a"] + rng.normal(size=row_count) > 0, "yes", "no"))


def insert_columns(frame, **columns):
    """Return `frame` with `columns` in front, so that the label stays last."""
    return pd.concat([pd.DataFrame(columns, index=frame.index), frame], axis=1)


def make_visits(patient_count, visit_count, seed=0):
    frame = make_independent_rows(patient_count * visit_count, seed)
    patients = np.random.default_rng(seed).permutation(len(frame)) % patient_count
    return insert_columns(frame, patient_id=[f"P{seed}-{index}" for index in patients])


def make_accounts(row_count=1500, seed=0):
    """Return independent rows, a quarter of which are the all-zero row of an inactive account."""
    frame = make_independent_rows(row_count, seed)
    frame.loc[np.random.default_rng(seed + 50).random(row_count) < 0.25, ["a", "b", "c"]] = 0
    return frame


def make_daily_rows(row_count=500, seed=0):
    days = np.sort(np.random.default_rng(seed).integers(0, 300, row_count))
    dates = (np.datetime64("2023-01-01") + days).astype(str)
    return insert_columns(make_independent_rows(row_count, seed), booked=dates)
