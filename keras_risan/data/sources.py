"""The entry points for reading data, and the one dispatch on the type of a source."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_risan.data import batches
from keras_risan.data.arrays import ArraySource, read_npz
from keras_risan.data.builtin import LOADERS
from keras_risan.data.dataset import Dataset, InputBatch
from keras_risan.data.image_files import is_image_name
from keras_risan.data.images import ImageSource
from keras_risan.data.labels import to_label_vector
from keras_risan.data.options import DISABLED, ReadOptions
from keras_risan.data.tables import TableSource
from keras_risan.inputs.schema import InputSchema
from keras_risan.utils.errors import RisanError, make_unknown_choice_error
from keras_risan.utils.types import Json

__all__ = [
    "InputBatch",
    "Source",
    "describe_source",
    "is_builtin",
    "iterate_input_batches",
    "load_dataset",
    "load_labeled_data",
    "open_source",
    "read_frame",
]

# A built-in name, a path, a DataFrame, `(x, y)`, a `tf.data.Dataset`, a `PyDataset` or a `Dataset`.
type Source = Any
type OpenSource = ArraySource | ImageSource | TableSource

_LABEL_COLUMN = "label"


def is_builtin(source: Source) -> bool:
    return isinstance(source, str) and source in LOADERS


def describe_source(source: Source) -> Json:
    """Return a short `name`, and the `dataset` to read again, which is None for data in memory."""
    if is_builtin(source):
        return {"name": source, "dataset": source}
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser().resolve()
        return {"name": path.name, "dataset": str(path)}
    return {"name": "data", "dataset": None}


def _open_path(source: str | os.PathLike[str], options: ReadOptions) -> OpenSource:
    path = Path(source).expanduser()
    if not path.exists():
        if path.suffix or len(path.parts) > 1:
            raise RisanError(f"There is no file or directory {str(source)!r}. Check the path.")
        raise make_unknown_choice_error("data set", source, LOADERS)
    if path.is_dir() or is_image_name(path.name):
        return ImageSource(path)
    return read_npz(path) if path.suffix.lower() == ".npz" else TableSource(path, options.encoding)


def _open_arrays(x: Any, y: Any) -> OpenSource:
    """Return a table for named columns or strings, and arrays otherwise."""
    if isinstance(x, Mapping):
        x = pd.DataFrame(x)
    elif not hasattr(x, "tocsr") and not isinstance(x, pd.DataFrame):
        x = np.asanyarray(x)
        if x.ndim == 1 and len(x) and isinstance(x[0], str):
            x = pd.DataFrame({"text": x})
    if not isinstance(x, pd.DataFrame):
        return ArraySource(x, y)
    if y is None:
        return TableSource(x)
    target = _LABEL_COLUMN
    while target in x.columns:
        target += "_"
    return TableSource(x.assign(**{target: to_label_vector(y, len(x))}), target=target)


def open_source(source: Source, options: ReadOptions | None = None) -> OpenSource:
    """Return the reader for `source`, with the rows of `options.test` as its test rows."""
    options = options or ReadOptions()
    opened: OpenSource
    if is_builtin(source):
        opened = LOADERS[source](options)
    elif isinstance(source, str | os.PathLike):
        opened = _open_path(source, options)
    elif batches.is_tf_dataset(source) or batches.is_py_dataset(source):
        opened = _open_arrays(*batches.collect_arrays(source))
    elif isinstance(source, tuple):
        if len(source) != 2:
            raise RisanError(f"A tuple of data must be `(x, y)`. Received: {len(source)} entries.")
        opened = _open_arrays(*source)
    else:
        opened = _open_arrays(source, None)
    if options.test is None:
        return opened
    test = open_source(options.test, replace(options, test=None))
    if is_builtin(source) or type(test) is not type(opened):
        raise RisanError(
            "`test` must have the same form as the training data, which must be your own: a "
            f"table, a directory of images or an .npz file. Received: {options.test!r:.80}."
        )
    return opened.with_test_rows(test)  # type: ignore[arg-type]


def _set_linking(data: Dataset, source: Source, options: ReadOptions) -> Dataset:
    # The built-in image sets keep their published splits.
    is_enabled = options.group != DISABLED
    return replace(data, links_duplicates=is_enabled, links_near_duplicates=not is_builtin(source))


def load_dataset(
    source: Source,
    options: ReadOptions | None = None,
    schema: InputSchema | None = None,
    classes: Sequence[Any] | None = None,
) -> Dataset:
    """Read labeled data for training, and infer its schema and classes.

    With a run's stored `schema` and `classes`, nothing is inferred, and the rows are the same and
    in the same order as when the run began.
    """
    if isinstance(source, Dataset):
        return source
    options = options or ReadOptions()
    opened = open_source(source, options)
    if schema is None:
        data = opened.infer_dataset(options)
    else:
        data = opened.encode_dataset(schema, classes, options, held_out_only=False)
    return _set_linking(data, source, options)


def load_labeled_data(
    source: Source,
    schema: InputSchema,
    classes: Sequence[Any] | None,
    options: ReadOptions | None = None,
) -> Dataset:
    """Read new labeled rows for a trained model. Of a source with splits, read the held-out rows.

    `classes` is None for regression, and empty to infer them from the labels.
    """
    options = replace(options or ReadOptions(), test=None)
    data = open_source(source, options).encode_dataset(schema, classes, options, held_out_only=True)
    return replace(_set_linking(data, source, options), split_labels=None)


def iterate_input_batches(
    source: Source, schema: InputSchema, options: ReadOptions | None = None
) -> Iterator[InputBatch]:
    """Stream the rows to predict, in order, in encoded batches of bounded size."""
    if is_builtin(source) and Path(source).exists():
        source = Path(source)
    options = replace(options or ReadOptions(), test=None)
    return open_source(source, options).iterate_batches(schema)


def read_frame(source: Source, options: ReadOptions | None = None) -> pd.DataFrame | None:
    """Return the raw rows of `source`, or None if it is not a table."""
    options = replace(options or ReadOptions(), test=None)
    opened = open_source(source, options)
    if not isinstance(opened, TableSource):
        return None
    return opened.read([options.target] if options.target else [])
