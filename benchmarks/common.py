"""Timing, the machine's description, and the plain-Keras baseline, shared by the benchmarks."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from keras_risan.cli.imports import silence_keras_import
from keras_risan.runs.format import get_package_versions

silence_keras_import()

# Started from this small process, a command's peak memory excludes the benchmark's own.
_MEASURE_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def get_data_directory() -> Path:
    if "RISAN_TEST_DATA" not in os.environ:
        sys.exit("Set RISAN_TEST_DATA to the directory of real data; see docs/performance.md.")
    return Path(os.environ["RISAN_TEST_DATA"])


def print_machine() -> None:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    print(f"{os.cpu_count()} cores, {model[1] if model else 'unknown'}; {get_package_versions()}\n")


def measure_median_seconds(
    function: Callable[[], Any], repeat_count: int = 1, warm_up: bool = False
) -> float:
    if warm_up:
        function()
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations))


def measure_python(*arguments: Any) -> tuple[float, float]:
    """Run Python in a new process, and return its seconds and its peak memory in GB."""
    command = [sys.executable, "-c", _MEASURE_SCRIPT, sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start_time, int(result.stdout) / 2**20


def measure_command(*arguments: Any) -> tuple[float, float]:
    return measure_python("-m", "keras_risan", *arguments)


def build_plain_vgg16(class_count: int = 2) -> Any:
    """Return the papers' network as their code writes it: float32, stock layers, L2 regularizers."""
    import keras

    sys.path.append(str(Path(__file__).parents[1] / "models"))
    from cifar10_vgg_selectivenet import build_vgg16

    head = [keras.layers.Dense(512, "relu"), keras.layers.BatchNormalization()]
    backbone = build_vgg16(make_random_images(64)[0], weight_decay=1e-4)
    model = keras.Sequential([backbone, *head, keras.layers.Dense(class_count, "softmax")])
    model.compile(keras.optimizers.SGD(0.01, 0.9, nesterov=True), "sparse_categorical_crossentropy")
    return model


def make_random_images(count: int, side: int = 32) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (count, side, side, 3), "uint8"), rng.integers(0, 2, count, "int32")


def measure_training_throughput(model: Any, batch_size: int = 64, step_count: int = 15) -> float:
    """Return the images per second of `fit`, excluding tracing and per-call setup."""
    import keras

    x, y = make_random_images(batch_size * (step_count + 2))
    times = []
    timer = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: times.append(time.perf_counter())
    )
    model.fit(x, y, batch_size=batch_size, verbose=0, callbacks=[timer])
    return batch_size * step_count / (times[-1] - times[1])
