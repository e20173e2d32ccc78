"""Measure the time and peak memory of `risan train` on generated tall and wide tables.

python benchmarks/table_sizes.py [tall] [categories] [wide] [classes]
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd


def make_numbers(row_count: int, column_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count)).round(4)
    signal = 2 * x[:, 0] + x[:, 1] * x[:, 2] + 2 * np.sin(2 * x[:, 3]) + (x[:, 4] > 1)
    return pd.DataFrame(x).add_prefix("x").assign(y=signal > rng.logistic(size=row_count))


def make_categories(row_count: int, column_count: int, level_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    codes = rng.integers(0, level_count, (row_count, column_count))
    signal = rng.normal(size=level_count)[codes[:, :5]].sum(axis=1)
    frame = pd.DataFrame(np.char.add("level", codes.astype(str))).add_prefix("x")
    return frame.assign(y=signal > rng.logistic(size=row_count))


def make_classes(row_count: int, class_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % class_count
    x = 1.5 * rng.normal(size=(class_count, 20))[y] + rng.normal(size=(row_count, 20))
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(y=np.char.add("c", y.astype(str)))


TABLES = {
    "tall": ("1,000,000 rows, 20 numbers", lambda: make_numbers(1_000_000, 20)),
    "categories": (
        "100,000 rows, 30 columns of 500 categories",
        lambda: make_categories(100_000, 30, 500),
    ),
    "wide": ("300 rows, 9,000 numbers", lambda: make_numbers(300, 9_000)),
    "classes": ("25,000 rows, 1,000 classes", lambda: make_classes(25_000, 1_000)),
}


def write_table(name: str, path: Path) -> None:
    TABLES[name][1]().to_csv(path, index=False)


def measure_training(name: str, directory: Path) -> str:
    # A child inherits its parent's peak memory, so this process must not hold the table.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_table, name, directory / "table.csv").result()
    arguments = ["train", "--dataset", "table.csv", "--target", "y", "--out", "run"]
    start = time.perf_counter()
    command = [sys.executable, "-m", "keras_risan", *arguments]
    process = subprocess.Popen(command, cwd=directory, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`risan train` failed on the table {name!r}.")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"| {TABLES[name][0]} | {wall:.0f} | {cpu:.0f} | {usage.ru_maxrss / 2**20:.2f} |"


def main() -> None:
    print("| Table | Seconds | CPU seconds | Peak GB |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or TABLES:
        with tempfile.TemporaryDirectory() as directory:
            print(measure_training(name, Path(directory)), flush=True)


if __name__ == "__main__":
    main()
