"""`scores.npz`: each held-out row's role, label and scores, and hashes of the rows used."""

import io
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_risan.data.dataset import Dataset
from keras_risan.data.duplicates import find_reused_rows
from keras_risan.runs.directory import SCORES_FILE, make_missing_file_error
from keras_risan.runs.transaction import read_committed_file
from keras_risan.selection.scores import INVALID_INPUT, PASSED, LabeledScores, Scores
from keras_risan.utils.files import report_damaged_file
from keras_risan.utils.types import Array

TEST, CERTIFY, RECALIBRATE, CALIBRATE = "test", "certify", "recalibrate", "calibrate"
_IN_SAMPLE_PREFIXES = ("member_", "average_")
_MAX_COLLISION_RATE = 0.02


def _stack_hashes(data: Dataset) -> Array:
    """Return (rows, 2): the hash of each row's inputs, and of its group (0 without one)."""
    groups = np.zeros(len(data), "uint64") if data.group_hashes is None else data.group_hashes
    return np.column_stack([data.row_hashes, groups])


def _fill_times(rows: LabeledScores) -> LabeledScores:
    return replace(rows, times=np.full(len(rows), np.nan)) if rows.times is None else rows


def _keep_if_significant(is_match: Array, chance_count: float) -> Array:
    """Return `is_match`, or no match if their number is what chance gives."""
    return np.asarray(is_match & (is_match.sum() > chance_count + 6 * np.sqrt(chance_count)))


def _read_scores(arrays: dict[str, Array], prefix: str = "") -> Scores:
    names = [item.name for item in fields(Scores) if prefix + item.name in arrays]
    scores = Scores(**{name: arrays[prefix + name] for name in ("logits", "margin", *names)})
    if (is_valid := arrays.get(prefix + "usable")) is None:
        return scores
    return replace(scores, reason=np.where(is_valid, PASSED, INVALID_INPUT).astype("int32"))


@dataclass(frozen=True)
class ScoreStore:
    """The rows of a run that have out-of-sample scores.

    Attributes:
        rows: Their scores, labels and groups.
        roles: "test", "certify", "recalibrate", or "calibrate" after other roles joined by "+".
        ids: The id, file name or row number of each row.
        hashes: (rows, 2), of each row's inputs and of its group.
        training_hashes: The same for the rows that trained or first calibrated the model.
        in_sample: That of the first calibration rows; see `LabeledScores`.
        retired_hashes: The same for rows that set an earlier version, which `rollback` can restore.
        links_duplicates: Whether rows with equal inputs can be copies of one record.
        version: The run's version when the store was written; 0 in format 1.
    """

    rows: LabeledScores
    roles: Array
    ids: Array
    hashes: Array
    training_hashes: Array
    in_sample: tuple[Scores, Scores] | None = None
    retired_hashes: Array = field(default_factory=lambda: np.zeros((0, 2), "uint64"))
    links_duplicates: bool = True
    version: int = 0

    @classmethod
    def from_calibration(
        cls, data: Dataset, development: Array, rows: LabeledScores, indices: Array, role: str
    ) -> Self:
        """Return the store of the calibration `rows`, which are at `indices` in `data`."""
        hashes = _stack_hashes(data)
        return cls(
            _fill_times(rows),
            np.full(len(indices), role),
            data.row_names[indices],
            hashes[indices],
            hashes[development],
            rows.in_sample,
            links_duplicates=data.links_duplicates,
        )

    def append_rows(self, role: str, rows: LabeledScores, data: Dataset, indices: Array) -> Self:
        return replace(
            self,
            rows=LabeledScores.concatenate([self.rows, _fill_times(rows)]),
            roles=np.append(self.roles, [role] * len(indices)),
            ids=np.append(self.ids, data.row_names[indices]),
            hashes=np.concatenate([self.hashes, _stack_hashes(data)[indices]]),
        )

    def retire_roles(self, *roles: str) -> Self:
        """Return the store without the rows of `roles`, of which only the hashes are kept."""
        is_kept = ~np.isin(self.roles, roles)
        retired = self.hashes[~is_kept]
        retired = retired[~np.isin(retired[:, 0], self.retired_hashes[:, 0])]
        return replace(
            self,
            rows=self.rows[is_kept],
            roles=self.roles[is_kept],
            ids=self.ids[is_kept],
            hashes=self.hashes[is_kept],
            retired_hashes=np.concatenate([self.retired_hashes, retired]),
        )

    def _select_rows(self, is_selected: Array) -> LabeledScores:
        rows = self.rows[is_selected]
        has_times = rows.times is not None and not np.isnan(rows.times).any()
        has_weights = (rows.get_weights() != 1).any()
        return replace(
            rows,
            times=rows.times if has_times else None,
            weights=rows.weights if has_weights else None,
        )

    def select_role(self, role: str) -> LabeledScores:
        return self._select_rows(self.roles == role)

    @property
    def is_initial_calibration(self) -> Array:
        """A mask of the rows that calibrated the model when the run was created."""
        return np.asarray(np.strings.endswith(self.roles, CALIBRATE) & (self.roles != RECALIBRATE))

    @property
    def calibration(self) -> LabeledScores:
        """The rows that set the operating point: new ones if any were given, else the first."""
        if len(newer := self.select_role(RECALIBRATE)):
            return newer
        return replace(self._select_rows(self.is_initial_calibration), in_sample=self.in_sample)

    def count_roles(self) -> dict[str, int]:
        training_count = len(self.training_hashes) - int(self.is_initial_calibration.sum())
        return ({"train": training_count} if training_count else {}) | Counter(self.roles.tolist())

    def find_used_rows(self, data: Dataset, *roles: str, retired: bool = False) -> Array:
        """Return a mask of the rows of `data` that training or rows of `roles` have used."""
        has_role = np.isin(self.roles, roles)
        known = np.concatenate([self.training_hashes, self.hashes[has_role]])
        if retired:
            is_extra = ~np.isin(self.retired_hashes[:, 0], known[:, 0])
            known = np.concatenate([known, self.retired_hashes[is_extra]])
        if self.links_duplicates:
            return find_reused_rows(data, known[:, 0], known[:, 1])
        is_used = find_reused_rows(data, known[:0, 0], known[:, 1])
        return np.asarray(is_used | self._match_beyond_chance(data, known[:, 0], has_role))

    def _match_beyond_chance(self, data: Dataset, known_hashes: Array, has_role: Array) -> Array:
        """Match rows whose inputs can be equal by chance, as rounded scores are."""
        is_known = has_role | self.is_initial_calibration
        known = pd.MultiIndex.from_arrays(
            [self.ids[is_known], self.hashes[is_known, 0], self.rows.y[is_known]]
        )
        # Pairing each row with its neighbor's id shows how many match by chance.
        is_match, is_shifted_match = (
            pd.MultiIndex.from_arrays([ids, data.row_hashes, data.y]).isin(known)
            for ids in (data.row_names, np.roll(data.row_names, 1))
        )
        is_used = _keep_if_significant(is_match, is_shifted_match.sum())
        # The smoothed Good-Turing estimate of the probability that a new row equals a known one.
        collision_count = pd.Series(known_hashes).duplicated(keep=False).sum()
        if collision_count <= _MAX_COLLISION_RATE * len(known_hashes):
            chance_count = (collision_count + 1) / len(known_hashes) * len(data)
            is_used |= _keep_if_significant(np.isin(data.row_hashes, known_hashes), chance_count)
        return is_used

    def save(self, path: Path) -> None:
        rows = self.rows
        arrays: dict[str, Any] = rows.scores.to_arrays() | {
            "id": self.ids,
            "role": self.roles,
            "label": rows.y,
            "group": rows.groups,
            "weight": rows.weights,
            "time": rows.times,
            "hashes": self.hashes,
            "trained": self.training_hashes,
            "retired": self.retired_hashes,
            "links_duplicates": self.links_duplicates,
            "version": self.version,
        }
        for prefix, scores in zip(_IN_SAMPLE_PREFIXES, self.in_sample or (), strict=False):
            arrays |= {prefix + name: values for name, values in scores.to_arrays().items()}
        present = {name: values for name, values in arrays.items() if values is not None}
        np.savez_compressed(path, allow_pickle=False, **present)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the committed store of the run in `directory`, in either format."""
        try:
            content = io.BytesIO(read_committed_file(directory, SCORES_FILE))
        except FileNotFoundError:
            raise make_missing_file_error(directory / SCORES_FILE) from None
        with report_damaged_file(directory / SCORES_FILE), np.load(content) as file:
            arrays = dict(file)
            member, average = _IN_SAMPLE_PREFIXES
            in_sample = None
            if member + "logits" in arrays:
                in_sample = (_read_scores(arrays, member), _read_scores(arrays, average))
            labeled = (_read_scores(arrays), arrays["label"], arrays["group"])
            rows = LabeledScores(*labeled, None, arrays.get("weight"), arrays.get("time"))
            return cls(
                _fill_times(rows),
                arrays["role"],
                arrays["id"],
                arrays["hashes"],
                arrays["trained"],
                in_sample,
                arrays.get("retired", arrays["hashes"][:0]),
                bool(arrays.get("links_duplicates", True)),
                int(arrays.get("version", 0)),
            )
