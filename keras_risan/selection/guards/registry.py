"""The guard classes by their stored kind."""

from keras_risan.selection.guards.base import Guard
from keras_risan.selection.guards.input_range import EmptyRowGuard, InputRangeGuard
from keras_risan.selection.guards.missing_value import MissingValueGuard
from keras_risan.selection.guards.out_of_distribution import EmbeddingGuard
from keras_risan.selection.guards.pixel_statistics import PixelStatisticsGuard
from keras_risan.selection.guards.table_distance import TableDistanceGuard
from keras_risan.selection.guards.unknown_category import UnknownCategoryGuard
from keras_risan.utils.errors import make_unknown_choice_error
from keras_risan.utils.types import Json

GUARD_CLASSES: dict[str, type[Guard]] = {
    guard_class.kind: guard_class
    for guard_class in (
        EmptyRowGuard,
        InputRangeGuard,
        UnknownCategoryGuard,
        MissingValueGuard,
        TableDistanceGuard,
        PixelStatisticsGuard,
        EmbeddingGuard,
    )
}


def serialize_guard(guard: Guard) -> Json:
    return {"kind": guard.kind, **guard.to_json()}


def deserialize_guard(record: Json) -> Guard:
    fields = dict(record)
    if (kind := fields.pop("kind")) not in GUARD_CLASSES:
        raise make_unknown_choice_error("guard", kind, GUARD_CLASSES)
    return GUARD_CLASSES[kind].from_json(fields)
