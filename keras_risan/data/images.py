"""Image files as a source. Pillow is imported on use, so that reading a table does not load it."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from keras_risan.data.arrays import MIN_IMAGE_SIZE
from keras_risan.data.dataset import Dataset, InputBatch, select_rows
from keras_risan.data.image_files import find_image_files, list_images
from keras_risan.data.labels import match_targets, read_targets
from keras_risan.data.options import ReadOptions
from keras_risan.inputs.schema import InputSchema
from keras_risan.utils import limits
from keras_risan.utils.batching import compute_batch_size
from keras_risan.utils.errors import RisanError, format_names, make_parameter_error
from keras_risan.utils.types import Array

__all__ = ["ImageSource", "find_image_files"]

logger = logging.getLogger(__name__)

DEFAULT_IMAGE_SIZE = 64
_SPLIT_DIRECTORIES = {"train": "", "training": "", "test": "test", "testing": "test"}
_SPLIT_DIRECTORIES |= dict.fromkeys(("val", "valid", "validation"), "val")
_MAX_FILES_PER_BATCH = 512
_MAX_DECODING_THREADS = 8  # Each may hold a photo at full size.


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keras-risan"


def _get_batch_size(schema: InputSchema) -> int:
    return min(_MAX_FILES_PER_BATCH, compute_batch_size(schema.shape))


def _decode_images(paths: Sequence[Path], schema: InputSchema) -> Iterator[Array | None]:
    """Yield each image on the schema's scale, or None if it is unreadable. Decodes in parallel."""
    from keras_risan.inputs.image import DECODING_ERRORS, read_image

    def decode(path: Path) -> Array | None:
        try:
            pixels = read_image(path, schema.shape)
        except DECODING_ERRORS:
            return None
        scale = schema.max_pixel_value / 255
        return pixels if scale == 1 else (pixels * scale).astype("float32")

    batch_size = _get_batch_size(schema)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_DECODING_THREADS)) as pool:
        for start in range(0, len(paths), batch_size):
            yield from pool.map(decode, paths[start : start + batch_size])


def _describe_unreadable(names: Sequence[Any]) -> str:
    return f"{len(names):,} images cannot be read, or are too large: {format_names(names, 50)}."


def _require_image_schema(schema: InputSchema) -> None:
    if not schema.accepts_image_files:
        raise RisanError(
            "This run cannot take image files. Give it data in the form that it was trained on."
        )


def infer_image_schema(paths: Sequence[Path], size: int | None) -> InputSchema:
    """Return the schema for these files: square, and grayscale only if all of a sample are."""
    from keras_risan.inputs.image import DECODING_ERRORS, open_image

    if size is not None and not MIN_IMAGE_SIZE <= size <= limits.MAX_IMAGE_SIZE:
        constraint = f"from {MIN_IMAGE_SIZE} to {limits.MAX_IMAGE_SIZE}"
        raise make_parameter_error("image_size", constraint, size)
    sizes, is_gray = [], True
    for path in islice(paths, 0, None, 1 + len(paths) // 500):
        with suppress(*DECODING_ERRORS), open_image(path) as image:
            sizes.append(max(image.size))
            is_gray &= image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")
    size = size or int(np.clip(np.median(sizes or [0]), MIN_IMAGE_SIZE, DEFAULT_IMAGE_SIZE))
    shape = (size, size, 1 if is_gray else 3)
    return InputSchema("image", shape, "uint8", resize=True, max_pixel_value=255.0)


def attach_images(data: Dataset, paths: Sequence[Path]) -> Dataset:
    """Decode each row's file once, to an unlinked file on disk, and drop the unreadable rows."""
    schema, directory = data.schema, get_cache_directory()
    _require_image_schema(schema)
    directory.mkdir(parents=True, exist_ok=True)
    is_readable = np.zeros(len(paths), bool)
    with tempfile.TemporaryFile(dir=directory) as store:
        for index, pixels in enumerate(_decode_images(paths, schema)):
            if pixels is not None:
                is_readable[index] = True
                store.write(pixels.astype(schema.dtype, copy=False).tobytes())
        unreadable = data.row_names[~is_readable].tolist()
        if not is_readable.any():
            raise RisanError(_describe_unreadable(unreadable))
        store.flush()
        x = np.memmap(store, schema.dtype, "r", shape=(int(is_readable.sum()), *schema.shape))
    if unreadable:
        data = data.take(is_readable).with_notes(_describe_unreadable(unreadable))
    return replace(data, x=x)


def iterate_image_batches(
    paths: Sequence[Path], names: Sequence[str], schema: InputSchema
) -> Iterator[InputBatch]:
    """Yield float32 batches. An unreadable file keeps its row, as NaN, which the guard rejects."""
    _require_image_schema(schema)
    images, batch_size = _decode_images(paths, schema), _get_batch_size(schema)
    for start in range(0, len(paths), batch_size):
        ids, unreadable = names[start : start + batch_size], []
        x = np.empty((len(ids), *schema.shape), "float32")
        for index, (name, pixels) in enumerate(zip(ids, images, strict=False)):
            x[index] = np.nan if pixels is None else pixels
            unreadable += [name] * (pixels is None)
        if unreadable:
            logger.warning("Warning: %s", _describe_unreadable(unreadable))
        yield InputBatch(x, ids)


class LabeledFile(NamedTuple):
    path: Path
    name: str
    label: str
    split_label: str


def _list_labeled_files(directory: Path) -> list[LabeledFile]:
    """Return the images in class directories, which may lie under `train/`, `val/` and `test/`."""
    paths = list_images(directory)
    entries = [(path, path.relative_to(directory).parts) for path in paths]
    entries = [(path, parts) for path, parts in entries if len(parts) > 1]
    if any(_SPLIT_DIRECTORIES.get(parts[0].lower()) == "" and parts[2:] for _, parts in entries):
        return [
            LabeledFile(path, "/".join(parts), parts[1], _SPLIT_DIRECTORIES[parts[0].lower()])
            for path, parts in entries
            if parts[2:] and parts[0].lower() in _SPLIT_DIRECTORIES
        ]
    if {parts[0].lower() for _, parts in entries} <= set(_SPLIT_DIRECTORIES):
        raise RisanError(
            f"{directory} has no class directories. Put each class's images in a subdirectory."
        )
    return [LabeledFile(path, "/".join(parts), parts[0], "") for path, parts in entries]


@dataclass(frozen=True)
class ImageSource:
    """An image file or a directory of images, and optionally a directory of test images."""

    path: Path
    test_path: Path | None = None

    def with_test_rows(self, test: Self) -> Self:
        return replace(self, test_path=test.path)

    def _list_files(self) -> list[LabeledFile]:
        files = _list_labeled_files(self.path)
        test_files = _list_labeled_files(self.test_path) if self.test_path else []
        return files + [f._replace(name=str(f.path), split_label="test") for f in test_files]

    def _create_dataset(
        self,
        files: list[LabeledFile],
        schema: InputSchema,
        classes: Sequence[Any] | None,
        held_out_only: bool,
    ) -> Dataset:
        paths, names, labels, split_labels = zip(*files, strict=True)
        targets = match_targets(list(labels), classes)
        data, is_selected = select_rows(schema, targets, np.array(split_labels), held_out_only)
        data = replace(data, ids=np.array(names)[is_selected])
        return attach_images(data, [paths[index] for index in np.flatnonzero(is_selected)])

    def infer_dataset(self, options: ReadOptions) -> Dataset:
        options.reject_column_options()
        files = self._list_files()
        labels = [file.label for file in files]
        # A directory named `NA` was made on purpose, so it is a class.
        targets = read_targets(labels, "classification", na_labels=options.na_labels or "class")
        schema = infer_image_schema([file.path for file in files], options.image_size)
        data = self._create_dataset(files, schema, targets.classes, held_out_only=False)
        return replace(data, notes=list(dict.fromkeys([*targets.notes, *data.notes])))

    def encode_dataset(
        self,
        schema: InputSchema,
        classes: Sequence[Any] | None,
        options: ReadOptions,
        held_out_only: bool,
    ) -> Dataset:
        files = self._list_files()
        if classes is not None and not len(classes):
            # The order of `keras.utils.image_dataset_from_directory`: 0, 1, 10, 11, 2.
            classes = sorted({file.label for file in files})
        return self._create_dataset(files, schema, classes, held_out_only)

    def iterate_batches(self, schema: InputSchema) -> Iterator[InputBatch]:
        paths, names = find_image_files(self.path) or ([], [])
        return iterate_image_batches(paths, names, schema)
