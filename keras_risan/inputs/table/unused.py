"""The column types that are not features."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from keras_risan.inputs.table.column import Column
from keras_risan.inputs.table.profile import LOW_CARDINALITY, ColumnProfile
from keras_risan.utils.types import Array

_ID_WORDS = {"id", "uuid", "guid", "mrn"}
_SUBJECTS = (
    "patient|pat|pt|subject|subj|participant|person|individual|respondent|customer|cust|client|user"
    "|member|account|acct|household|student|employee|donor|borrower|applicant|subscriber|speaker"
    "|animal|specimen|device|session|case|entity"
)
_SUBJECT_NAME = re.compile(
    rf"(^| )(({_SUBJECTS}) ?(id|uuid|guid|no|nr|nbr|num|number|key|code|ref|#)|id ({_SUBJECTS})"
    r"|mrn|usubjid)$"
)
_INDEX_NAME = re.compile(r"(row )?(index|idx)|row ?(names?|number|num|no)")


def has_subject_id_name(profile: ColumnProfile) -> bool:
    """Return whether the name identifies whom a row is about, as `patient_no` does."""
    return bool(_SUBJECT_NAME.search(" ".join(profile.words)))


def has_subject_name(profile: ColumnProfile) -> bool:
    """Return whether the name is a bare noun such as `patient`."""
    return bool(re.fullmatch(_SUBJECTS, " ".join(profile.words)))


def has_id_name(profile: ColumnProfile) -> bool:
    words = profile.words
    is_id = bool(words) and (words[-1] in _ID_WORDS or words[0] == "id")
    return is_id or has_subject_id_name(profile)


def _is_counter(numbers: Array, is_first: bool) -> bool:
    """Return whether `numbers` are consecutive integers, in any order."""
    ordered = np.sort(numbers)
    is_consecutive = np.array_equal(ordered, ordered[0].round() + np.arange(len(ordered)))
    return is_consecutive and (is_first or ordered[0] in (0, 1))


def _is_row_index(profile: ColumnProfile) -> bool:
    if not profile.is_numeric:
        return False
    numbers, name = profile.parsed_numbers[0], " ".join(profile.words)
    if not (np.isfinite(numbers).all() and (numbers == numbers.round()).all()):
        return False
    is_unnamed = profile.is_first and profile.has_header and name in ("", "column 1", "unnamed 0")
    if is_unnamed or name.startswith("unnamed 0"):
        # pandas and R keep the index of rows that were filtered, shuffled or concatenated.
        return profile.distinct_count > min(LOW_CARDINALITY, len(numbers) - 1)
    if name == "id" or _INDEX_NAME.fullmatch(name):
        restarts = numbers[1:][np.diff(numbers) != 1]
        is_restarting = np.isin(restarts, (0, 1)).all() and numbers[0] in (0, 1)
        # An `id` that cycles through the same values again names entities, as in a panel.
        if is_restarting and (name != "id" or not len(restarts)):
            return True
    is_long = profile.distinct_count == len(numbers) > LOW_CARDINALITY
    return is_long and _is_counter(numbers, profile.is_first)


@dataclass(frozen=True)
class UnusedColumn(Column):
    is_feature = False


@dataclass(frozen=True)
class EmptyColumn(UnusedColumn):
    kind = "empty"
    title = "Left out, as empty"

    @classmethod
    def infer(cls, profile: ColumnProfile) -> Column | None:
        return None if profile.present_count else cls(profile.name)


@dataclass(frozen=True)
class ConstantColumn(UnusedColumn):
    kind = "constant"
    title = "Left out, as constant"

    @classmethod
    def infer(cls, profile: ColumnProfile) -> Column | None:
        is_constant = profile.distinct_count == 1 and profile.present_count == len(profile.cells)
        return cls(profile.name) if is_constant else None


@dataclass(frozen=True)
class IgnoredColumn(UnusedColumn):
    kind = "ignore"
    title = "Left out, as asked"
    options = ("ignore",)


@dataclass(frozen=True)
class FreeTextColumn(UnusedColumn):
    """Strings that rarely repeat, and that no text encoder reads."""

    kind = "text"
    title = "Left out, as free text"


@dataclass(frozen=True)
class IdColumn(UnusedColumn):
    """Identifiers.

    Attributes:
        role: "entity" repeats in the training rows, so its rows are a group. "key" is unique in
            them, and may recur in other files. "row_index" numbers the rows of one file, so equal
            values in two files mean nothing.
    """

    role: Literal["key", "entity", "row_index"] = "key"

    kind = "id"
    title = "Left out, as ids"
    options = ("id",)

    @classmethod
    def infer(cls, profile: ColumnProfile) -> Column | None:
        """Recognize row indices and unique ids. `entities.py` decides on ids that repeat."""
        if _is_row_index(profile):
            return cls(profile.name, "row_index")
        is_unique = profile.distinct_count > 0.9 * profile.present_count
        is_named = has_id_name(profile) or profile.words == ["index"]
        return cls.fit(profile) if is_unique and is_named else None

    @classmethod
    def fit(cls, profile: ColumnProfile, option: str = "") -> Column:
        if _is_row_index(profile):
            return cls(profile.name, "row_index")
        has_repeats = len(profile.value_counts) < profile.present_count
        return cls(profile.name, "entity" if has_repeats else "key")
