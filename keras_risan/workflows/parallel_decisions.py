"""Deciding on a long stream of table batches in worker processes.

The ensemble's forward pass is many short NumPy calls, between which threads contend for the GIL.
"""

import multiprocessing
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from keras_risan.data.dataset import InputBatch
from keras_risan.predictors.base import Parallelizable
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.predictors.tabular.blocks import get_thread_count
from keras_risan.selection.policy import Decisions
from keras_risan.utils.workers import call_worker_function, start_workers

_MIN_VALUE_COUNT = 2**21  # About a second of work, which is what starting a worker costs.


def _iterate_worker_decisions(
    pipeline: SelectivePipeline, batches: Iterable[InputBatch], worker_count: int
) -> Iterator[tuple[InputBatch, Decisions]]:
    pending: deque[tuple[InputBatch, Any]] = deque()
    with start_workers(pipeline.decide, worker_count) as pool:
        for batch in batches:
            pending.append((batch, pool.submit(call_worker_function, batch.x)))
            if len(pending) > worker_count + 1:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        for batch, future in pending:
            yield batch, future.result()


def iterate_decisions(
    pipeline: SelectivePipeline, batches: Iterable[InputBatch]
) -> Iterator[tuple[InputBatch, Decisions]]:
    """Yield each batch with its decisions, in order. A short stream starts no process."""
    batches, value_count, worker_count = iter(batches), 0, get_thread_count()
    predictor = None
    is_daemon = multiprocessing.current_process().daemon  # A daemon cannot start processes.
    if worker_count > 1 and not is_daemon and isinstance(pipeline.predictor, Parallelizable):
        predictor = pipeline.predictor.get_numpy_predictor()
    for batch in batches:
        if predictor is not None and value_count >= _MIN_VALUE_COUNT:
            pipeline = replace(pipeline, predictor=predictor)
            yield from _iterate_worker_decisions(pipeline, chain([batch], batches), worker_count)
            return
        yield batch, pipeline.decide(batch.x)
        value_count += batch.x.size
