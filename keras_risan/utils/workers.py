"""A pool of single-threaded processes that each hold one function, such as a model's method."""

import pickle
import signal
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from keras_risan.utils.allocator import tune_allocator

_IDLE_TIMEOUT_SECONDS = 30  # Ends the workers of a parent that was killed.
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

_function: Callable[[Any], Any]


def _initialize_worker(pickled_function: bytes) -> None:
    global _function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports the interrupt.
    tune_allocator()
    _function = pickle.loads(pickled_function)


def call_worker_function(argument: Any) -> Any:
    """Call the pool's function. Submit this to the result of `start_workers`."""
    return _function(argument)


def start_workers(function: Callable[[Any], Any], worker_count: int) -> Executor:
    import loky  # Unlike `multiprocessing`, it does not run the caller's script again.

    # The parent waits until a worker has read its arguments. As bytes they need no import, so the
    # workers import the function's modules concurrently.
    pool: Executor = loky.ProcessPoolExecutor(
        worker_count,
        timeout=_IDLE_TIMEOUT_SECONDS,
        initializer=_initialize_worker,
        initargs=(pickle.dumps(function),),
        env=_ENVIRONMENT,
    )
    return pool
