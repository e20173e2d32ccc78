"""The in-memory form of labeled data, and of a batch of unlabeled inputs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from keras_risan.data.labels import Targets
from keras_risan.data.options import ReadOptions
from keras_risan.inputs.schema import InputSchema
from keras_risan.utils.types import Array

__all__ = ["Dataset", "InputBatch", "ReadOptions"]

NO_GROUP_HASH = 0


class InputBatch(NamedTuple):
    """Encoded rows to predict, with their ids and raw table rows where the source has them."""

    x: Array
    ids: Sequence[str] | None = None
    frame: pd.DataFrame | None = None


@dataclass(frozen=True)
class Dataset:
    """Labeled, encoded rows.

    Attributes:
        x: The inputs. It may be memory-mapped, so index it by batches.
        y: Class indices, or regression targets.
        classes: The user's labels; None for regression.
        schema: The encoding of raw input as `x`.
        ids: The id, file name or row number of each row.
        split_labels: "test" or "val" where the source assigns a row's split, and "" elsewhere.
        groups: The normalized name of each row's group, or "" for a row without one.
        times: The time of each row, if the split is temporal.
        time_column: The column that `times` comes from.
        notes: What the user should know about how the data was read and split.
        warnings: Signs of leakage, which belong beside the reported metrics.
        frame: The raw table rows without the target; None for other sources.
        unlabeled_count: The number of rows that were dropped for lack of a label.
        inferred_columns: The columns whose kind the user did not set. None if `schema` is
            final, so that `split_dataset` must not refit it.
        links_duplicates: Whether duplicate rows stay on one side of a split.
        links_near_duplicates: Whether near-duplicate images do too.
    """

    x: Array
    y: Array
    classes: Sequence[Any] | None
    schema: InputSchema
    ids: Array | None = None
    split_labels: Array | None = None
    groups: Array | None = None
    times: Array | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    frame: pd.DataFrame | None = None
    time_column: str | None = None
    unlabeled_count: int = 0
    inferred_columns: frozenset[str] | None = None
    links_duplicates: bool = True
    links_near_duplicates: bool = True

    def __len__(self) -> int:
        return len(self.y)

    @property
    def is_test(self) -> Array:
        """Whether the source itself assigns each row to the test set."""
        return (
            np.zeros(len(self), bool) if self.split_labels is None else self.split_labels == "test"
        )

    @property
    def row_names(self) -> Array:
        return (np.arange(1, len(self) + 1) if self.ids is None else self.ids).astype(str)

    @cached_property
    def row_hashes(self) -> Array:
        """A uint64 hash of each row's encoded input. Runs store these, so it must not change."""
        digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in self.x)
        return np.fromiter(digests, "S8", len(self.x)).view("uint64")

    @property
    def group_hashes(self) -> Array | None:
        """A uint64 hash of each row's group, or `NO_GROUP_HASH` for a row without one."""
        if self.groups is None:
            return None
        names = self.groups if self.groups.dtype == object else self.groups.astype(str)
        hashes = pd.util.hash_array(names.astype(object))
        return np.where(names == "", np.uint64(NO_GROUP_HASH), hashes)

    def compute_fingerprint(self) -> str:
        """Return a hash of the inputs, labels, assigned splits and groups."""
        digest = hashlib.sha256(repr(self.classes).encode())
        split_labels = None if self.split_labels is None else self.split_labels.astype("U4")
        for part in (self.row_hashes, self.y, split_labels, self.group_hashes):
            digest.update(b"" if part is None else part.tobytes())
        return digest.hexdigest()

    def take(self, indices: Array) -> Self:
        """Return the rows at `indices`, which may be a boolean mask."""
        names = ("x", "y", "split_labels", "groups", "times")
        arrays = {name: getattr(self, name) for name in names}
        selected = {name: array[indices] for name, array in arrays.items() if array is not None}
        ids = np.arange(1, len(self) + 1) if self.ids is None else self.ids
        frame = None if self.frame is None else self.frame.iloc[indices].reset_index(drop=True)
        return replace(self, ids=ids[indices], frame=frame, **selected)

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=[*self.notes, *notes])


def select_rows(
    schema: InputSchema, targets: Targets, split_labels: Array | None, held_out_only: bool = False
) -> tuple[Dataset, Array]:
    """Return a `Dataset` of a source's labeled rows, whose `x` is yet to be set, and their mask.

    With `held_out_only`, a source that has validation or test rows gives only those.
    """
    is_selected = targets.is_labeled
    if held_out_only and split_labels is not None and (split_labels != "").any():
        is_selected = is_selected & (split_labels != "")
    y = targets.y[is_selected[targets.is_labeled]]
    data = Dataset(
        np.empty((len(y), 0), "float32"),
        y,
        targets.classes,
        schema,
        ids=np.flatnonzero(is_selected) + 1,
        split_labels=None if split_labels is None else split_labels[is_selected],
        notes=targets.notes,
        unlabeled_count=int((~targets.is_labeled).sum()),
    )
    return data, is_selected
