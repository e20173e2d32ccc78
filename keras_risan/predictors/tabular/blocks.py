"""Batching for NumPy forward passes."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from keras_risan.utils.batching import compute_batch_size, concatenate_outputs, iterate_slices
from keras_risan.utils.types import Array

_BLOCK_VALUES = 2**17
_MIN_BLOCK_ROWS = 64
_MARGIN_ROWS = 8  # See `multiply_matrices`.
_MAX_THREADS = 8


class _SingleThreadedBlas:
    """Limits BLAS to one thread while any caller, in any thread, is inside the context."""

    def __init__(self) -> None:
        self._lock, self._caller_count = threading.Lock(), 0

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._caller_count:
                self._limiter = self._controller.limit(limits=1, user_api="blas")
            self._caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                self._limiter.restore_original_limits()


SINGLE_THREADED_BLAS = _SingleThreadedBlas()


def get_thread_count() -> int:
    """Return the number of usable cores, or `OMP_NUM_THREADS` if that is set."""
    if (requested := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(int(requested), 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` in order. BLAS gets one thread, so that no sum depends on the cores."""
    items = list(items)
    with SINGLE_THREADED_BLAS:
        if min(len(items), get_thread_count()) <= 1:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(get_thread_count()) as pool:
            yield from pool.map(function, items)


def map_row_blocks(
    function: Callable[[Array], dict[str, Array]],
    x: Array,
    max_rows: int = 256,
    is_padded: bool = True,
) -> dict[str, Array]:
    """Apply `function` to blocks of rows that fit the cache, and concatenate the outputs.

    With `is_padded`, every block has one shape. BLAS selects its kernel by shape, so a row's result
    would otherwise depend on the number of other rows. A `function` that rounds in BLAS also needs
    the default `max_rows`, above which BLAS splits the rows itself.
    """
    size = compute_batch_size(x.shape[1:], _BLOCK_VALUES) // 32 * 32
    size, margin = int(np.clip(size, _MIN_BLOCK_ROWS, max_rows)), _MARGIN_ROWS * is_padded

    def compute_block(part: slice) -> dict[str, Array]:
        rows = x[part]
        block = np.zeros((size if is_padded else max(len(rows), 1), x.shape[1]), "float32")
        used = slice(margin, margin + len(rows))
        with np.errstate(all="ignore"):  # The guards reject rows that overflow.
            block[used] = rows
            return {name: value[used] for name, value in function(block).items()}

    parts = iterate_slices(len(x), size - 2 * margin)
    return concatenate_outputs(list(map_in_threads(compute_block, parts)))
