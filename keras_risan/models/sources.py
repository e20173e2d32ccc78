"""The inputs that Keras's `fit` accepts: arrays, `tf.data`, `PyDataset` and generators."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import keras
import numpy as np

from keras_risan.backend.tf_data import encode_dataset_labels
from keras_risan.data import batches
from keras_risan.data.labels import encode_labels, to_label_vector
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array


def is_batched(source: Any) -> bool:
    """Return whether `source` yields batches, as opposed to holding all rows in arrays."""
    if can_rescan(source):
        return True
    is_in_memory = hasattr(source, "shape") or isinstance(source, Sequence | Mapping)
    return isinstance(source, Iterable) and not is_in_memory


def can_rescan(source: Any) -> bool:
    return batches.is_tf_dataset(source) or batches.is_py_dataset(source)


def iterate_source(source: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each batch of a batched source as `(x,)`, `(x, y)` or `(x, y, weights)`."""
    if can_rescan(source):
        return batches.iterate_batches(source)
    return (tuple(batch) if isinstance(batch, tuple | list) else (batch,) for batch in source)


def peek_inputs(source: Any) -> tuple[Any, Any]:
    """Return the inputs of the first batch, and a source that still includes that batch."""
    iterator = iterate_source(source)
    if (first := next(iterator, None)) is None:
        raise RisanError("`x` must yield at least one batch.")
    return first[0], chain([first], iterator) if isinstance(source, Iterator) else source


def count_rows(x: Any) -> int:
    return len(keras.tree.flatten(x)[0])


def slice_rows(x: Any, start: int, stop: int) -> Any:
    if isinstance(x, np.ndarray):
        return x[start:stop]
    return keras.tree.map_structure(lambda array: array[start:stop], x)


def encode_targets(y: Any, classes: Sequence[Any] | None) -> Array:
    """Return class indices or, if `classes` is None, regression targets."""
    if classes is not None:
        return encode_labels(y, classes)
    targets = to_label_vector(y).astype("float32")
    if not np.isfinite(targets).all():
        raise RisanError(f"`y` must be finite. Received: {(~np.isfinite(targets)).sum():,} others.")
    return targets


class _MappedDataset(keras.utils.PyDataset):
    """Applies `transform` to each batch of another `PyDataset`."""

    def __init__(self, dataset: keras.utils.PyDataset, transform: Callable[..., Any]) -> None:
        names = ("workers", "use_multiprocessing", "max_queue_size")
        super().__init__(**{name: getattr(dataset, name) for name in names})
        self.dataset, self.transform = dataset, transform

    @property
    def num_batches(self) -> int | None:
        return batches.get_batch_count(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.transform(*self.dataset[index])

    def on_epoch_begin(self) -> None:
        self.dataset.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self.dataset.on_epoch_end()


def _encode_batch(classes: Sequence[Any] | None, x: Any, y: Any, *weights: Any) -> tuple[Any, ...]:
    return (x, encode_targets(y, classes), *weights)


def encode_source_targets(source: Any, classes: Sequence[Any] | None) -> Any:
    """Return a batched source that yields class indices instead of labels."""
    if batches.is_tf_dataset(source):
        return source if classes is None else encode_dataset_labels(source, classes)
    if batches.is_py_dataset(source):
        return _MappedDataset(source, partial(_encode_batch, classes))
    if isinstance(source, Iterator):
        return (_encode_batch(classes, *batch) for batch in source)
    if classes is not None and list(classes) != list(range(len(classes))):
        raise RisanError(
            f"A {type(source).__name__} must yield class indices. Pass `classes` as a count."
        )
    return source
