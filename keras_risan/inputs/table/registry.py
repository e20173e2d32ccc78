"""The column types. A new type is a subclass of `Column` and a line here."""

from keras_risan.inputs.table.categorical import CategoryColumn
from keras_risan.inputs.table.column import Column
from keras_risan.inputs.table.date import DateColumn
from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.inputs.table.score import ScoreColumn
from keras_risan.inputs.table.text import TextColumn
from keras_risan.inputs.table.unused import (
    ConstantColumn,
    EmptyColumn,
    FreeTextColumn,
    IdColumn,
    IgnoredColumn,
)
from keras_risan.utils.errors import make_unknown_choice_error
from keras_risan.utils.types import Json

# Inference takes the first type whose `infer` accepts a column. `CategoryColumn` accepts any.
COLUMN_TYPES: list[type[Column]] = [
    EmptyColumn,
    ConstantColumn,
    DateColumn,
    IdColumn,
    NumberColumn,
    TextColumn,
    CategoryColumn,
    ScoreColumn,
    FreeTextColumn,
    IgnoredColumn,
]


def get_column_options() -> dict[str, type[Column]]:
    """Return the type that each value of `columns={name: ...}` selects."""
    return {option: cls for cls in COLUMN_TYPES for option in cls.options}


def load_column(record: Json) -> Column:
    types = {cls.kind: cls for cls in COLUMN_TYPES}
    if record["kind"] not in types:
        raise make_unknown_choice_error("stored column kind", record["kind"], types)
    return types[record["kind"]].from_json(record)
