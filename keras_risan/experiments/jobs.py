"""Running many fits, locally or on a Dask cluster, with their results cached on disk."""

import hashlib
import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_risan import __version__
from keras_risan.data.dataset import Dataset
from keras_risan.training.methods import get_method_name
from keras_risan.training.progress_bar import format_duration
from keras_risan.utils.errors import RisanError, make_parameter_error
from keras_risan.utils.files import read_json, write_json
from keras_risan.utils.progress import suppress_logs
from keras_risan.utils.types import Json

logger = logging.getLogger(__name__)

_FIT_LOCK = threading.Lock()  # Keras's seed is global, so a worker's threads must not interleave.


def _serialize_argument(value: Any) -> Any:
    if isinstance(value, Dataset):
        return value.compute_fingerprint()
    return (
        value.to_json()
        if hasattr(value, "to_json") and not isinstance(value, type)
        else get_method_name(value)
    )


@dataclass(frozen=True)
class Job:
    """A call `function(**arguments)` that returns JSON.

    Attributes:
        estimated_seconds: A rough duration on two cores.
        fingerprint: Whatever else the result depends on, such as a hash of the data.
    """

    title: str
    function: Callable[..., Json]
    arguments: Json
    estimated_seconds: float
    fingerprint: str = ""

    @property
    def cache_key(self) -> str:
        parts = [__version__, self.function, self.arguments, self.fingerprint]
        text = json.dumps(parts, sort_keys=True, default=_serialize_argument)
        return hashlib.sha256(text.encode()).hexdigest()[:20]

    def run(self) -> Json:
        with _FIT_LOCK, suppress_logs():
            return self.function(**self.arguments)


def _run_on_cluster(jobs: Sequence[Job], scheduler: str) -> Iterator[tuple[Job, Json]]:
    try:
        import distributed
    except ImportError as error:
        raise RisanError('`scheduler` needs Dask: pip install ".[dask]" in the clone.') from error
    try:
        client = distributed.Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        constraint = "the address of a running Dask scheduler"
        raise make_parameter_error("scheduler", constraint, scheduler) from error
    with client:
        futures = {client.submit(job.run, pure=False): job for job in jobs}
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], future.result()


@dataclass(frozen=True)
class JobRunner:
    cache_directory: Path
    scheduler: str | None = None

    def _get_path(self, job: Job) -> Path:
        return self.cache_directory / f"{job.cache_key}.json"

    def run_jobs(self, jobs: Sequence[Job]) -> list[Json]:
        """Return the result of each job, running only those that are not cached."""
        pending = [job for job in jobs if not self._get_path(job).exists()]
        duration = format_duration(sum(job.estimated_seconds for job in pending))
        estimate = f"; expect roughly {duration} on two cores" * bool(pending)
        logger.info("%d of %d jobs to run%s.", len(pending), len(jobs), estimate)
        if self.scheduler and pending:
            results = _run_on_cluster(pending, self.scheduler)
        else:
            results = ((job, job.run()) for job in pending)
        for count, (job, result) in enumerate(results, 1):
            write_json(self._get_path(job), result)
            logger.info("[%d/%d] %s", count, len(pending), job.title)
        return [read_json(self._get_path(job)) for job in jobs]
