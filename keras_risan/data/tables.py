"""A table, in a file or a DataFrame, as a source. It holds features, or names of image files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_risan.data import images, time_order
from keras_risan.data.dataset import Dataset, InputBatch, select_rows
from keras_risan.data.groups import find_group_column, read_group_names
from keras_risan.data.image_files import ImageLocator, is_image_name
from keras_risan.data.labels import Targets, match_targets, read_targets
from keras_risan.data.options import DISABLED, ReadOptions
from keras_risan.data.readers.layout import TableFile, check_column_count
from keras_risan.data.readers.registry import concatenate_frames, iterate_frames, read_table
from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.cells import to_text
from keras_risan.inputs.table.names import find_column, match_column, match_columns
from keras_risan.inputs.table.number_parsing import infer_decimal_separator
from keras_risan.inputs.table.type_inference import infer_columns
from keras_risan.inputs.table.unused import IdColumn
from keras_risan.utils.batching import compute_batch_size, iterate_slices, prefetch_items
from keras_risan.utils.errors import RisanError, format_names, format_option
from keras_risan.utils.types import Array


def _get_known_names(schema: InputSchema) -> list[str]:
    names = [column.name for column in schema.columns]
    return names + [name for name in (schema.target, schema.path_column) if name]


def _select(frame: pd.DataFrame, is_selected: Array) -> pd.DataFrame:
    return frame if is_selected.all() else frame[is_selected].reset_index(drop=True)


def _find_last_column(frame: pd.DataFrame) -> str:
    """Return the last column, ignoring the empty one that a trailing delimiter makes."""
    index = frame.shape[1] - 1
    while index and frame.columns[index] == f"column_{index + 1}":
        if not (to_text(frame.iloc[:, index]) == "").all():
            break
        index -= 1
    return str(frame.columns[index])


def _get_decimal_separator(frame: pd.DataFrame) -> str:
    return infer_decimal_separator(frame, frame.attrs.get("delimiter", ""))


def _read_table_targets(
    frame: pd.DataFrame, target: str, kind: str | None, options: ReadOptions, separator: str
) -> Targets:
    labels = frame[target]
    is_declared = kind == "category" or (
        frame.attrs.get("declares_categories", False) and labels.dtype == "category"
    )
    if kind not in (None, "category", "number"):
        raise RisanError(
            f"`columns` sets the label column {target!r} to {kind!r}. Name the label with `target`."
        )
    task = options.task or ("classification" if is_declared else kind and "regression")
    return read_targets(labels, task, separator, options.na_labels, is_declared)


def _read_ids(frame: pd.DataFrame, schema: InputSchema) -> pd.Series | None:
    name = schema.id_column and match_column(schema.id_column, frame.columns)
    return to_text(frame[name]) if name else None


def _attach_columns(data: Dataset, frame: pd.DataFrame, options: ReadOptions) -> Dataset:
    """Return `data` with the raw rows, and the ids and groups in them."""
    group = options.group_column and find_column(options.group_column, frame.columns)
    if options.group is None and data.schema.group_column:
        group = match_column(data.schema.group_column, frame.columns)
    ids = _read_ids(frame, data.schema)
    return replace(
        data,
        ids=data.ids if ids is None else ids.to_numpy(object),
        groups=read_group_names(frame[group]) if group else None,
        frame=frame,
    )


@dataclass(frozen=True)
class TableSource:
    """A table.

    Attributes:
        table: The file or the DataFrame.
        encoding: The file's text encoding; None to detect it.
        target: The label column, where the source itself determines it.
        test: The table of test rows.
    """

    table: Path | pd.DataFrame
    encoding: str | None = None
    target: str | None = None
    test: "TableSource | None" = None

    def with_test_rows(self, test: Self) -> Self:
        return replace(self, test=test)

    def _create_locator(self) -> ImageLocator:
        return ImageLocator(self.table if isinstance(self.table, Path) else None)

    def read(self, known_names: Sequence[str] = (), keep_empty_rows: bool = False) -> pd.DataFrame:
        """Return the raw rows, with distinct string column names and a default index."""
        if isinstance(self.table, Path):
            return read_table(TableFile(self.table, known_names, self.encoding, keep_empty_rows))
        frame = self.table.rename(columns=str).reset_index(drop=True)
        check_column_count(frame.shape[1])
        if frame.columns.has_duplicates:
            names = format_names(frame.columns[frame.columns.duplicated()])
            raise RisanError(f"The column {names} occurs twice. Rename or remove one.")
        return frame

    def _read_with_test_rows(
        self, known_names: Sequence[str], keep_empty_rows: bool = False
    ) -> tuple[pd.DataFrame, Array | None]:
        frame = self.read(known_names, keep_empty_rows)
        if self.test is None:
            return frame, None
        test = self.test.read(list(frame.columns))
        matches = match_columns(frame.columns, test.columns)
        if absent := [name for name, match in matches.items() if match is None]:
            raise RisanError(f"The test file lacks the columns {format_names(absent)}.")
        test = test[list(matches.values())].set_axis(frame.columns, axis=1)
        return concatenate_frames([frame, test]), np.repeat(["", "test"], [len(frame), len(test)])

    def _locate_images(self, data: Dataset, names: pd.Series) -> tuple[Dataset, list[Path]]:
        """Return `data` with the file names as ids, and each row's file."""
        ids = to_text(names).to_numpy(object)
        locators = [source._create_locator() for source in (self, self.test or self)]
        pairs = zip(ids, data.is_test.tolist(), strict=True)
        return replace(data, ids=ids), [locators[is_test].locate(name) for name, is_test in pairs]

    def infer_dataset(self, options: ReadOptions) -> Dataset:
        requested_target = self.target or options.target
        frame, split_labels = self._read_with_test_rows(
            [requested_target] if requested_target else []
        )
        if min(frame.shape) < 2:
            raise RisanError(
                f"The table has {len(frame)} rows and {frame.shape[1]} columns. It needs a label "
                "column, another column, and rows of each class."
            )
        notes = []
        if name := frame.attrs.get("detected_encoding"):
            notes.append(f"The file is read as {name} (name another with `encoding`).")
        target = find_column(requested_target or _find_last_column(frame), frame.columns)
        if not requested_target:
            notes.append(f"The label is the last column, {target!r} (name another with `target`).")
        overrides = {find_column(n, frame.columns): kind for n, kind in options.columns.items()}
        separator = _get_decimal_separator(frame)
        targets = _read_table_targets(
            frame, target, overrides.pop(target, None), options, separator
        )
        data, is_selected = select_rows(InputSchema("table"), targets, split_labels)
        frame = _select(frame.drop(columns=target), is_selected)

        group = options.group_column and find_column(options.group_column, frame.columns)
        path_column = self._create_locator().find_path_column(frame.drop(columns=list(overrides)))
        kinds = {name: "ignore" for name in (group, path_column) if name} | overrides
        columns = infer_columns(_select(frame, ~data.is_test), kinds, separator)
        if options.group is None and (group := find_group_column(frame, columns, data.is_test)):
            notes.append(
                f"Rows that share a {group!r} stay on one side of the split (name another column "
                f"with `group`, or pass {format_option('group', DISABLED)})."
            )
        id_columns = [column.name for column in columns if isinstance(column, IdColumn)]
        id_column = max(id_columns, key=lambda n: (n in kinds, frame[n].nunique()), default=None)
        names = {"target": target, "id_column": id_column, "group_column": group or None}
        schema = InputSchema("table", columns=columns, **names)
        data = replace(data, schema=schema, notes=[*notes, *data.notes])
        data = time_order.attach_times(_attach_columns(data, frame, options), options)
        if path_column:
            data, paths = self._locate_images(data, frame[path_column])
            if not is_image_name(data.row_names[0].strip()):
                option = format_option("columns", {path_column: "id"})
                data = data.with_notes(
                    f"{path_column!r} names image files (overrule with {option})."
                )
            schema = images.infer_image_schema(paths, options.image_size)
            schema = replace(schema, path_column=path_column, **names)
            return images.attach_images(replace(data, schema=schema), paths)
        if not schema.features:
            raise RisanError(
                "No column is left to learn from: each is an id, constant or empty. Set one's kind "
                f"with `columns`, as in {format_option('columns', {columns[0].name: 'category'})}."
            )
        inferred_columns = frozenset(frame.columns) - set(kinds)
        return replace(data, x=schema.encode(frame), inferred_columns=inferred_columns)

    def _find_path_column(self, frame: pd.DataFrame, schema: InputSchema) -> str | None:
        if not schema.accepts_image_files:
            return None
        stored = schema.path_column and match_column(schema.path_column, frame.columns)
        return stored or self._create_locator().find_path_column(frame)

    def encode_dataset(
        self,
        schema: InputSchema,
        classes: Sequence[Any] | None,
        options: ReadOptions,
        held_out_only: bool,
    ) -> Dataset:
        # New rows are numbered as `predict` numbers them, which counts empty rows.
        frame, split_labels = self._read_with_test_rows(_get_known_names(schema), held_out_only)
        name = self.target or options.target or schema.target or _find_last_column(frame)
        target = find_column(name, frame.columns)
        separator = "" if classes else _get_decimal_separator(frame)
        targets = match_targets(frame[target], classes, separator, options.na_labels)
        data, is_selected = select_rows(schema, targets, split_labels, held_out_only)
        frame = _select(frame.drop(columns=target), is_selected)
        data = time_order.attach_times(_attach_columns(data, frame, options), options)
        if path_column := self._find_path_column(frame, schema):
            return images.attach_images(*self._locate_images(data, frame[path_column]))
        return replace(data, x=schema.encode(frame))

    def iterate_batches(self, schema: InputSchema) -> Iterator[InputBatch]:
        if not isinstance(self.table, Path):
            return self._encode_frames([self.table.rename(columns=str)], schema)
        file = TableFile(self.table, _get_known_names(schema), self.encoding, keep_empty_rows=True)
        batches = self._encode_frames(iterate_frames(file), schema)
        # Images are decoded in threads already.
        return batches if schema.accepts_image_files else prefetch_items(batches)

    def _encode_frames(
        self, frames: Iterable[pd.DataFrame], schema: InputSchema
    ) -> Iterator[InputBatch]:
        locator = self._create_locator()
        for frame in frames:
            if path_column := self._find_path_column(frame, schema):
                names, start = to_text(frame[path_column]).tolist(), 0
                paths = [locator.locate(name) for name in names]
                for batch in images.iterate_image_batches(paths, names, schema):
                    yield batch._replace(frame=frame.iloc[start : (start := start + len(batch.x))])
                continue
            batch_size = compute_batch_size([size or 1 for size in schema.shape])
            for part in iterate_slices(len(frame), batch_size):
                rows = frame.iloc[part]
                ids = _read_ids(rows, schema)
                yield InputBatch(schema.encode(rows), None if ids is None else ids.tolist(), rows)
