"""The column whose equal values mark rows that are not independent, such as one patient's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_risan.inputs.table.cells import MISSING_VALUES, normalize_text, to_text
from keras_risan.inputs.table.column import Column
from keras_risan.inputs.table.profile import ColumnProfile
from keras_risan.inputs.table.unused import IdColumn, IgnoredColumn, has_subject_id_name
from keras_risan.utils.types import Array


def read_group_names(values: pd.Series) -> Array:
    """Return each row's normalized group name, or "" where the cell is missing."""
    codes, distinct = pd.factorize(to_text(values))
    names = (normalize_text(name) for name in distinct.tolist())
    groups = np.array(["" if name in MISSING_VALUES else name for name in names], object)
    return np.asarray(groups[codes])


def find_group_column(frame: pd.DataFrame, columns: Sequence[Column], is_test: Array) -> str | None:
    """Return the id column whose values repeat, within the training rows or in the test rows."""
    candidates = []
    for column in columns:
        if column.is_feature:
            continue
        profile = ColumnProfile(column.name, frame[column.name])
        role = column.role if isinstance(column, IdColumn) else None
        is_subject = has_subject_id_name(profile)
        # Leaving a patient's id out of the features does not make that patient's rows independent.
        is_ignored_subject = is_subject and isinstance(column, IgnoredColumn)
        if role == "entity" or (role == "key" and is_test.any()) or is_ignored_subject:
            names = read_group_names(profile.cells)
            names = names[(names != "") & ~(is_test & is_ignored_subject)]
            if 1 < (group_count := len(set(names))) < len(names):
                # Of nested entities, such as patients and their visits, the coarser is the group.
                candidates.append((not is_subject, group_count, column.name))
    return min(candidates)[2] if candidates else None
