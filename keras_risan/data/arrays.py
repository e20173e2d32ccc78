"""Arrays, in memory or in an `.npz` file, as a source."""

import logging
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_risan.data.dataset import Dataset, InputBatch, select_rows
from keras_risan.data.labels import Targets, match_targets, read_targets, to_label_vector
from keras_risan.data.options import ReadOptions
from keras_risan.data.readers.streams import check_unpacked_size
from keras_risan.inputs.array import validate_input_array
from keras_risan.inputs.schema import InputSchema
from keras_risan.utils import limits
from keras_risan.utils.batching import compute_batch_size, iterate_slices
from keras_risan.utils.errors import RisanError, format_names
from keras_risan.utils.types import Array

logger = logging.getLogger(__name__)

MIN_IMAGE_SIZE = 8
# The keys of inputs and labels, and the split that they belong to.
_NPZ_KEYS = [("x", "y", "")] + [
    (*keys, "" if split == "train" else split)
    for split in ("train", "val", "test")
    for keys in ((f"x_{split}", f"y_{split}"), (f"{split}_images", f"{split}_labels"))
]


def to_dense(x: Any) -> Array:
    """Return `x`, which may be a SciPy sparse matrix, as a NumPy array."""
    if not hasattr(x, "toarray"):
        array: Array = np.asanyarray(x)
        return array
    remedy = "Reduce the sparse matrix first, for example with TruncatedSVD."
    limits.check_limit(x.shape[-1], limits.MAX_COLUMNS, "columns", remedy)
    limits.check_limit(4 * int(np.prod(x.shape)), limits.MAX_UNPACKED_BYTES, "bytes", remedy)
    return np.asarray(x.astype("float32").toarray())


def _move_channels_last(x: Array) -> Array:
    is_channels_first = x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4
    return x.transpose(0, 2, 3, 1) if is_channels_first else x


def prepare_inputs(x: Any) -> Array:
    """Return vectors as (rows, columns), or images as (rows, height, width, channels)."""
    x = to_dense(x)
    if x.dtype.kind not in "biuf" or not x.size:
        raise RisanError(f"`x` must hold numbers. Received: shape {x.shape}, dtype {x.dtype}.")
    x = _move_channels_last(x[..., None] if x.ndim in (1, 3) else x)
    if x.ndim == 2:
        limits.check_limit(x.shape[1], limits.MAX_COLUMNS, "columns", "Leave some out.")
    elif x.ndim != 4 or min(x.shape[1:3]) < MIN_IMAGE_SIZE or x.shape[3] > 4:
        raise RisanError(
            f"`x` must be vectors, or images of at least 8x8 pixels. Received: shape {x.shape}. "
            "For other inputs, give `kr.RISAN` a backbone of your own."
        )
    else:
        size = max(x.shape[1:3])
        limits.check_limit(size, limits.MAX_IMAGE_SIZE, "pixels a side", "Shrink the images.")
    return np.ascontiguousarray(x, "uint8" if x.ndim == 4 and x.dtype == np.uint8 else "float32")


@dataclass(frozen=True)
class ArraySource:
    """Inputs, and labels if there are any.

    Attributes:
        x: An array, a sparse matrix, or anything else that a schema can encode.
        y: The labels.
        split_labels: See `Dataset`.
        resize: Whether the model is to accept images of other sizes.
        name: The file's name, for messages.
    """

    x: Any
    y: Any = None
    split_labels: Array | None = None
    resize: bool = False
    name: str = ""

    def with_test_rows(self, test: Self) -> Self:
        x = prepare_inputs(self.x)
        test_x = validate_input_array(prepare_inputs(test.x), x.shape[1:])
        labels = [self._get_labels(len(x)), test._get_labels(len(test_x))]
        own = np.full(len(x), "") if self.split_labels is None else self.split_labels
        split_labels = np.append(own, ["test"] * len(test_x))
        x = np.concatenate([x, test_x])
        return replace(self, x=x, y=np.concatenate(labels), split_labels=split_labels)

    def _get_labels(self, row_count: int) -> Array:
        if self.y is None and self.name:
            raise RisanError(
                f"{self.name} has no labels; it needs x and y, or x_train, y_train, x_test and y_test."
            )
        if self.y is None:
            raise RisanError("The data has no labels. Pass `(x, y)`.")
        return to_label_vector(self.y, row_count)

    def _create_dataset(
        self, x: Array, schema: InputSchema, targets: Targets, held_out_only: bool = False
    ) -> Dataset:
        data, is_selected = select_rows(schema, targets, self.split_labels, held_out_only)
        return replace(data, x=x if is_selected.all() else x[is_selected])

    def infer_dataset(self, options: ReadOptions) -> Dataset:
        options.reject_column_options()
        x = prepare_inputs(self.x)
        if x.ndim == 4 and x.dtype.kind == "f" and not np.isfinite(x.sum(dtype=float)):
            raise RisanError("Some images hold NaN or infinity. Remove them, or fill those pixels.")
        targets = read_targets(self._get_labels(len(x)), options.task, "", options.na_labels)
        schema = InputSchema.from_arrays(x.shape[1:], x.dtype.name, x.min(), x.max())
        return self._create_dataset(x, replace(schema, resize=self.resize), targets)

    def _encode(self, x: Any, schema: InputSchema) -> Array:
        if not hasattr(x, "columns"):
            x = to_dense(x)
            if x.shape[1:] != schema.shape:
                x = _move_channels_last(x[:, None] if x.ndim == 1 and schema.shape == (1,) else x)
        return schema.encode(x)

    def encode_dataset(
        self,
        schema: InputSchema,
        classes: Sequence[Any] | None,
        options: ReadOptions,
        held_out_only: bool,
    ) -> Dataset:
        x = self._encode(self.x, schema)
        if x.dtype == np.uint8 and x.ndim == 2:  # As in training, so that row hashes match.
            x = x.astype(schema.dtype)
        targets = match_targets(self._get_labels(len(x)), classes, "", options.na_labels)
        return self._create_dataset(x, schema, targets, held_out_only)

    def iterate_batches(self, schema: InputSchema) -> Iterator[InputBatch]:
        x = self.x.tocsr() if hasattr(self.x, "tocsr") else self.x
        x = x if hasattr(x, "tocsr") or hasattr(x, "columns") else np.asanyarray(x)
        if self.name and self.split_labels is not None:
            is_test = self.split_labels == "test"
            if is_test.any() and not is_test.all():
                logger.info("%s has several parts; using its test rows.", self.name)
                x = x[is_test]
        if not len(x.shape):
            raise RisanError(f"Expected a path, a DataFrame or an array. Received: {self.x!r:.60}.")
        shapes = (x.shape[1:], [size or 1 for size in schema.shape])
        batch_size = min(map(compute_batch_size, shapes))
        for rows in iterate_slices(x.shape[0], batch_size):
            yield InputBatch(self._encode(x[rows], schema))


def read_npz(path: Path) -> ArraySource:
    try:
        check_unpacked_size(path, limits.MAX_UNPACKED_BYTES, "Use a directory of images.")
        with np.load(path, allow_pickle=False) as file:
            keys = {key.lower(): key for key in file.files}
            parts = [part for part in _NPZ_KEYS if part[0] in keys]
            labeled_parts = [part for part in parts if part[1] in keys]
            if not parts:
                raise RisanError(
                    f"{path.name} has the keys {format_names(file.files)}; it needs x and y, or "
                    "x_train, y_train, x_test and y_test. To predict, x is enough."
                )
            parts = labeled_parts or parts
            inputs = [file[keys[key]] for key, _, _ in parts]
            labels = [
                to_label_vector(file[keys[key]], len(x))
                for (_, key, _), x in zip(labeled_parts, inputs, strict=False)
            ]
        split_labels = np.repeat([split for _, _, split in parts], [len(x) for x in inputs])
        x = np.concatenate(inputs) if len(inputs) > 1 else inputs[0]
        return ArraySource(
            x, np.concatenate(labels) if labels else None, split_labels, name=path.name
        )
    except RisanError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError) as error:
        raise RisanError(
            f"{path.name} cannot be read ({error}). Save arrays of numbers or text with numpy.savez."
        ) from error
