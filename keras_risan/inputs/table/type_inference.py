"""Inferring the type of each column of a training table. No label is used."""

from collections.abc import Mapping, Sequence

import pandas as pd

from keras_risan.inputs.table.column import Column
from keras_risan.inputs.table.entities import find_entity_columns
from keras_risan.inputs.table.number_parsing import infer_decimal_separator
from keras_risan.inputs.table.profile import ColumnProfile
from keras_risan.inputs.table.registry import COLUMN_TYPES, get_column_options
from keras_risan.inputs.table.unused import IdColumn
from keras_risan.utils.errors import make_unknown_choice_error

_MAX_LISTED_NAMES = 100


def _fit_column(profile: ColumnProfile, option: str | None) -> Column:
    if option is None:
        return next(filter(None, (cls.infer(profile) for cls in COLUMN_TYPES)))
    options = get_column_options()
    if option not in options:
        raise make_unknown_choice_error("column kind", option, options)
    return options[option].fit(profile, option)


def infer_columns(
    frame: pd.DataFrame, overrides: Mapping[str, str] | None = None, decimal_separator: str = ""
) -> list[Column]:
    """Return a fitted `Column` for each column of `frame`.

    Args:
        frame: Training rows, without the target.
        overrides: The kind to use for some columns, by exact name.
        decimal_separator: The table's default. If empty, it is inferred from `frame`.
    """
    overrides = overrides or {}
    separator = decimal_separator or infer_decimal_separator(
        frame, frame.attrs.get("delimiter", "")
    )
    has_header = "column_2" not in frame.columns and "column_3" not in frame.columns
    profiles = [
        ColumnProfile(str(name), cells, separator, index == 0, has_header)
        for index, (name, cells) in enumerate(frame.items())
    ]
    columns = [_fit_column(profile, overrides.get(profile.name)) for profile in profiles]
    entities = find_entity_columns(columns, profiles) - set(overrides)
    return [IdColumn(c.name, "entity") if c.name in entities else c for c in columns]


def describe_columns(columns: Sequence[Column]) -> list[str]:
    """Return a line per column type, features first, and then each column's notes."""
    names: dict[str, list[str]] = {}
    for column in sorted(columns, key=lambda column: not column.is_feature):
        names.setdefault(column.title, []).append(column.name)
    lines = []
    for title, members in names.items():
        hidden_count = len(members) - _MAX_LISTED_NAMES
        suffix = f" and {hidden_count:,} more" if hidden_count > 0 else ""
        lines.append(f"{title}: {', '.join(members[:_MAX_LISTED_NAMES])}{suffix}")
    return lines + [note for column in columns for note in column.describe_format()]
