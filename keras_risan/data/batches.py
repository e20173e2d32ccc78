"""Batched sources (`tf.data.Dataset`, `keras.utils.PyDataset`), without importing a framework."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd

from keras_risan.data.labels import decode_bytes, to_label_vector
from keras_risan.utils import limits
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array

_INFINITE_CARDINALITY = -1
_INFINITE_SAMPLE_BATCHES = 200
_UNKNOWN_SAMPLE_BATCHES = 10_000
_BATCH_SIZE = 256


def is_tf_dataset(source: Any) -> bool:
    return hasattr(type(source), "element_spec")


def is_py_dataset(source: Any) -> bool:
    return hasattr(type(source), "on_epoch_end") and hasattr(source, "__getitem__")


def get_batch_count(dataset: Any) -> int | None:
    """Return the number of batches: None if the data set is infinite, negative if unknown."""
    if is_py_dataset(dataset):
        return None if dataset.num_batches is None else int(dataset.num_batches)
    cardinality = int(dataset.cardinality())
    return None if cardinality == _INFINITE_CARDINALITY else cardinality


def iterate_batches(dataset: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each batch as `(x,)`, `(x, y)` or `(x, y, weights)`, of NumPy arrays."""
    if is_tf_dataset(dataset):
        batches = dataset.as_numpy_iterator()
    else:
        batches = (dataset[index] for index in islice(count(), get_batch_count(dataset)))
    for batch in batches:
        yield batch if isinstance(batch, tuple) else (batch,)


def collect_labels(dataset: Any) -> Array:
    """Return the labels of all batches, or of the first ones if the data set may be infinite."""
    batch_count = get_batch_count(dataset)
    if batch_count is None or batch_count < 0:
        batch_count = _UNKNOWN_SAMPLE_BATCHES if batch_count else _INFINITE_SAMPLE_BATCHES
    labels = []
    for batch in islice(iterate_batches(dataset), batch_count):
        if len(batch) < 2:
            raise RisanError("The data set has no labels. Each batch must be `(x, y)`.")
        labels.append(to_label_vector(batch[1]))
    if not labels:
        raise RisanError("The data set yields no batches.")
    return np.concatenate(labels)


def _concatenate_inputs(batches: Sequence[Any]) -> Any:
    if isinstance(batches[0], list | tuple):
        raise RisanError(
            "The data set has several inputs per example. Pass a dict of columns, or fit "
            "`kr.RISAN` with a backbone of your own."
        )
    if not isinstance(batches[0], Mapping):
        return decode_bytes(np.concatenate(batches))
    columns = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    if any(values.size != len(values) for values in columns.values()):
        raise RisanError("Each entry of a dict of inputs must hold one value per example.")
    return pd.DataFrame({name: decode_bytes(values.ravel()) for name, values in columns.items()})


def collect_arrays(dataset: Any) -> tuple[Any, Array | None]:
    """Return all inputs and labels of a finite data set, in one pass so that they stay aligned."""
    if get_batch_count(dataset) is None:
        raise RisanError("The data set is infinite. Remove `.repeat()`, or limit its batches.")
    class_names = getattr(dataset, "class_names", None)  # Set by Keras's directory loaders.
    if is_tf_dataset(dataset):
        spec = dataset.element_spec
        if isinstance(spec, tuple) and len(spec) > 1 and spec[1].shape.rank == 0:
            dataset = dataset.batch(_BATCH_SIZE)
    inputs, labels, byte_count = [], [], 0
    for x, *rest in iterate_batches(dataset):
        parts = x.values() if isinstance(x, Mapping) else [x]
        byte_count += sum(getattr(part, "nbytes", 0) for part in parts)
        limits.check_limit(byte_count, limits.MAX_UNPACKED_BYTES, "bytes", "Use image files.")
        inputs.append(x)
        labels += [to_label_vector(y) for y in rest[:1]]
    if not inputs:
        raise RisanError("The data set yields no batches.")
    y = np.concatenate(labels) if labels else None
    if y is not None and class_names:
        y = np.asarray(class_names)[y.astype(int)]
    return _concatenate_inputs(inputs), y
