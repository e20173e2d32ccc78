"""The export of a run's serving version, in a child process unless Keras is loaded already.

A process that calibrates a table or another framework's scores thus never imports TensorFlow.
"""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.predictors.registry import load_predictor
from keras_risan.runs.directory import MODEL_FILE
from keras_risan.utils.types import Json


def export_if_supported(pipeline: SelectivePipeline, path: Path) -> None:
    """Write the SavedModel, or nothing if the Keras backend is not TensorFlow."""
    from keras_risan.export import saved_model

    if saved_model.can_export():
        saved_model.export_saved_model(pipeline, path)


def export_in_child_process(directory: Path, pipeline_record: Json, path: Path) -> None:
    """Do as `export_if_supported`, for the run in `directory` with this record."""
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3"} | os.environ
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, directory, path],
        input=json.dumps(pipeline_record).encode(),
        capture_output=True,
        env=environment,
        check=False,
    )
    if process.returncode:
        lines = process.stderr.decode(errors="replace").strip().splitlines()
        cause = lines[-1] if lines and process.returncode > 0 else f"status {process.returncode}"
        code = errno.ENOSPC if f"[Errno {errno.ENOSPC}]" in cause else errno.EIO
        raise OSError(code, f"The export failed: {cause}")


def _export_from_standard_input(directory: Path, path: Path) -> None:
    record = json.load(sys.stdin)
    try:
        import keras  # noqa: F401
    except ImportError:  # TensorFlow is not installed.
        return
    predictor = load_predictor(directory / MODEL_FILE, record["predictor"])
    export_if_supported(SelectivePipeline.from_json(record, predictor), path)


if __name__ == "__main__":
    _export_from_standard_input(*map(Path, sys.argv[1:]))
