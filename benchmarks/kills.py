"""SIGKILL `risan train` and `risan calibrate` at random moments, and check what each leaves."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

import keras_risan as kr
from keras_risan.runs.format import read_pipeline_record

TRAIN = ("train", "--epochs", "40", "--set", "patience=99", "--out")


def start_command(*arguments: object, marker: Path) -> subprocess.Popen[bytes]:
    """Start `risan`, and return once it has created a path that matches the pattern `marker`."""
    command = [sys.executable, "-m", "keras_risan", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until_created(marker, process)
    return process


def wait_until_created(marker: Path, process: subprocess.Popen[bytes]) -> float:
    """Return the seconds until a path matches `marker`, or `process` exits."""
    start = time.monotonic()
    while not any(marker.parent.glob(marker.name)) and process.poll() is None:
        time.sleep(0.005)
    return time.monotonic() - start


def kill_after(process: subprocess.Popen[bytes], seconds: float) -> None:
    with process:
        time.sleep(seconds)
        process.kill()


def require_readable_files(directory: Path) -> None:
    for path in directory.glob("[!.]*"):
        if path.suffix == ".json":
            json.loads(path.read_text(encoding="utf-8"))
        elif path.suffix in (".npz", ".keras"):
            with zipfile.ZipFile(path) as archive:
                assert archive.testzip() is None
    assert all((path / "saved_model.pb").exists() for path in directory.glob("serving/[0-9]*"))


def kill_training(reference: Path, shares: np.ndarray) -> int:
    """Train `reference`, and return how many killed runs resume to the same metrics."""
    with start_command(*TRAIN, reference, marker=reference / "config.json") as process:
        duration = wait_until_created(reference / "metrics.json", process)
    equal_count = 0
    for index, share in enumerate(shares):
        directory = reference.with_name(f"train-{index}")
        kill_after(
            start_command(*TRAIN, directory, marker=directory / "config.json"), share * duration
        )
        require_readable_files(directory)
        equal_count += kr.resume(directory).metrics == kr.load(reference).metrics
    return equal_count


def kill_calibration(reference: Path, shares: np.ndarray) -> list[int | None]:
    """Return the version that each killed command leaves, or None for a mix of two."""

    def start_calibration(name: str) -> tuple[Path, subprocess.Popen[bytes]]:
        directory = Path(shutil.copytree(reference, reference.with_name(name)))
        marker = directory / ".partial-*"
        return directory, start_command("calibrate", directory, "--coverage", 0.5, marker=marker)

    directory, process = start_calibration("calibrated")
    with process:
        duration = wait_until_created(directory / "serving/2", process)
    versions = []
    for index, share in enumerate(shares):
        directory, process = start_calibration(f"calibrate-{index}")
        kill_after(process, 1.2 * share * duration)
        require_readable_files(directory)
        run = kr.load(directory)
        is_consistent = (
            read_pipeline_record(directory)["policy"] == run.metrics["policy"]
            and run.score_store.version == run.version
            and (directory / "serving/2").exists() == (run.version == 2)
        )
        versions.append(run.version if is_consistent else None)
    return versions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    count = parser.parse_args().kills
    shares = np.random.default_rng(0).random(count)
    # A killed command's export process may still be writing when the directory is removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        reference = Path(name, "reference")
        print(f"train: {kill_training(reference, shares)} of {count} resumed to the same metrics.")
        versions = kill_calibration(reference, shares)
        old_count, new_count, mixed_count = map(versions.count, (1, 2, None))
        print(f"calibrate: {old_count} old, {new_count} new, {mixed_count} mixed.")


if __name__ == "__main__":
    main()
