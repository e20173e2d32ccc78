"""Splitting rows into batches of bounded memory, and joining the batches' outputs."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from keras_risan.utils.types import Array

_BATCH_VALUES = 2**24  # 64 MiB of float32.
MIN_IMAGE_BATCH_SIZE = 2  # oneDNN has no fast AVX2 convolution for a single image.
_MAX_CHUNK_ROWS = 2**14  # Bounds the embeddings, which can be far wider than the inputs.


def compute_batch_size(row_shape: Sequence[int], max_values: int = _BATCH_VALUES) -> int:
    """Return how many rows of `row_shape` hold at most `max_values` values, and at least 1."""
    return max(1, max_values // max(1, math.prod(row_shape)))


def iterate_slices(row_count: int, batch_size: int) -> Iterator[slice]:
    """Yield the slice of each batch; for no rows, one empty slice."""
    return (slice(start, start + batch_size) for start in range(0, max(row_count, 1), batch_size))


def iterate_chunks(x: Array, indices: Array | None = None) -> Iterator[tuple[slice, Array]]:
    """Yield each chunk of `x`, or of `x[indices]`, with its slice. Only one is in memory."""
    shape = x.shape if indices is None else (*indices.shape, *x.shape[1:])
    # A power of two divides into whole batches, so only the last one is padded.
    size = min(2 ** (compute_batch_size(shape[1:]).bit_length() - 1), _MAX_CHUNK_ROWS)
    for rows in iterate_slices(shape[0], size):
        yield rows, np.asarray(x[rows if indices is None else indices[rows]])


def pad_single_image(batch: Array) -> Array:
    """Repeat a batch of one image if oneDNN was enabled explicitly, as the commands do."""
    is_single = batch.ndim == 4 and len(batch) == 1
    needs_padding = is_single and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return batch.repeat(MIN_IMAGE_BATCH_SIZE, axis=0) if needs_padding else batch


def concatenate_outputs(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Return the rows of all `parts`, which have the same keys."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, none of which is None, computing the next one in a background thread."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item
