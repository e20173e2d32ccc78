"""Telling the id of an entity, whose rows form a group, from a categorical feature.

A model that sees an entity in training and in testing is tested on its memory. A manager's or a
product's id, in contrast, is an attribute that new rows will share. No label is used.
"""

from collections.abc import Sequence

import numpy as np

from keras_risan.inputs.table.categorical import CategoryColumn, is_postal_column
from keras_risan.inputs.table.cells import factorize_cells
from keras_risan.inputs.table.column import Column
from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.inputs.table.profile import LOW_CARDINALITY, ColumnProfile
from keras_risan.inputs.table.unused import has_id_name, has_subject_id_name, has_subject_name
from keras_risan.utils.types import Array

_ATTRIBUTE_WORDS = {
    *("type", "category", "class", "status", "source", "disposition", "reason", "level", "role"),
    *("country", "state", "region", "city", "zone", "department", "dept", "mgr", "manager"),
    *("product", "item", "sku", "brand", "plan", "channel", "campaign", "resource", "merchant"),
}
_CODE_WORDS = {"no", "nr", "nbr", "number", "code", "key", "ref", "serial", "#"}
_MAX_MEASUREMENTS = 16
_MAX_ROWS = 20_000
_MIN_INTRACLASS_CORRELATION = 0.6


def _compute_intraclass_correlation(codes: Array, values: Array) -> float:
    """Return the share of the variance of `values` that lies between the groups in `codes`."""
    is_finite = np.isfinite(values)
    codes = np.unique(codes[is_finite], return_inverse=True)[1]
    values = np.unique(values[is_finite], return_inverse=True)[1].astype(float)  # Ranks.
    counts = np.bincount(codes)
    if len(values) - len(counts) < 10 or not values.var():
        return 0.0
    residuals = values - (np.bincount(codes, values) / counts)[codes]
    return float(1 - (residuals**2).sum() / (len(values) - len(counts)) / values.var())


def _is_identified_by(profile: ColumnProfile, measurements: Sequence[Array]) -> bool:
    """Return whether most numeric columns vary far less within the column's values than between."""
    if len(measurements) < 2:
        return False
    codes = factorize_cells(profile.cells.iloc[:_MAX_ROWS])[0]
    correlations = [_compute_intraclass_correlation(codes, values) for values in measurements]
    return float(np.quantile(correlations, 0.4)) > _MIN_INTRACLASS_CORRELATION


def _has_digits(profile: ColumnProfile) -> bool:
    return all(any(map(str.isdigit, text)) for text in profile.sample_texts[:100])


def _could_be_id(column: Column, profile: ColumnProfile) -> bool:
    if isinstance(column, NumberColumn):
        return has_subject_name(profile) or not _CODE_WORDS.isdisjoint(profile.words[-1:])
    if not isinstance(column, CategoryColumn) or is_postal_column(profile):
        return False
    return has_id_name(profile) or (profile.distinct_count > 5 and _has_digits(profile))


def _is_entity(profile: ColumnProfile, measurements: Sequence[Array], max_cardinality: int) -> bool:
    if has_subject_id_name(profile) or profile.words in (["id"], ["uuid"], ["guid"]):
        return True
    if has_subject_name(profile):
        return not profile.is_numeric or _is_identified_by(profile, measurements)
    has_many_values = profile.distinct_count > LOW_CARDINALITY
    is_named_id = has_id_name(profile) and _ATTRIBUTE_WORDS.isdisjoint(profile.words)
    # Beside a code with more values, an id is one of several crossed attributes.
    if is_named_id and has_many_values and profile.distinct_count == max_cardinality:
        return True
    return (is_named_id or has_many_values) and _is_identified_by(profile, measurements)


def find_entity_columns(columns: Sequence[Column], profiles: Sequence[ColumnProfile]) -> set[str]:
    """Return the names of the inferred feature columns that are ids of entities."""
    candidates, measurements = [], list[Array]()
    for column, profile in zip(columns, profiles, strict=True):
        if _could_be_id(column, profile):
            candidates.append(profile)
        elif isinstance(column, NumberColumn) and profile.distinct_count > 10:
            measurements.append(profile.parsed_numbers[0][:_MAX_ROWS])
    candidates = [p for p in candidates if p.distinct_count < p.present_count]
    max_cardinality = max((profile.distinct_count for profile in candidates), default=0)
    measurements = measurements[:_MAX_MEASUREMENTS]
    return {p.name for p in candidates if _is_entity(p, measurements, max_cardinality)}
