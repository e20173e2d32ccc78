"""The steps of `build_pipeline`: which rows and columns each guard is fitted to."""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from keras_risan.inputs.schema import InputSchema
from keras_risan.predictors.base import Predictor
from keras_risan.selection.guards.base import Guard, ValueLayout
from keras_risan.selection.guards.input_range import EmptyRowGuard, InputRangeGuard
from keras_risan.selection.guards.missing_value import MissingValueGuard
from keras_risan.selection.guards.out_of_distribution import EmbeddingGuard
from keras_risan.selection.guards.pixel_statistics import PixelStatisticsGuard
from keras_risan.selection.guards.table_distance import TableDistanceGuard
from keras_risan.selection.guards.unknown_category import UnknownCategoryGuard
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy
from keras_risan.selection.probabilities import fit_probabilities
from keras_risan.selection.scores import LabeledScores, Scores
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.batching import iterate_chunks
from keras_risan.utils.types import Array

# The share of new in-distribution rows that all out-of-distribution guards together may reject.
MAX_REJECTION_RATE = 0.02
_TABLE_REJECTION_RATE = 0.005
_PIXEL_REJECTION_RATE = 0.003
_MIN_GROUP_COUNT = 20  # With fewer, no tail of the distances can be estimated.
_SAMPLE_VALUE_COUNT = 2**24
_TABLE_SAMPLE_VALUE_COUNT = 2**22
_PIXEL_SAMPLE_VALUE_COUNT = 2**26
_MAX_TABLE_ROWS = 20_000
_EMBEDDING_ROWS = (2_000, 10_000)
_EMBEDDING_ROWS_PER_CLASS = 100
_CALIBRATION_ROWS = 2_048
_BLANKED_ROWS = 128
_MAX_SUBGROUPINGS = 200


def _sample_indices(mask: Array, max_count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(mask))[:max_count])


class FittingRows:
    """The arguments of `build_pipeline`, with a mask for each role."""

    def __init__(
        self,
        predictor: Predictor,
        x: Array,
        y: Array,
        groups: Array | None,
        training_indices: Array,
        validation_indices: Array,
        validation_scores: Scores | None,
    ) -> None:
        self.predictor, self.x, self.y = predictor, x, np.asarray(y)
        self.row_size = max(math.prod(x.shape[1:]), 1)
        self.groups = (
            np.arange(len(x)) if groups is None else np.unique(groups, return_inverse=True)[1]
        )
        self.is_training, self.is_validation = np.zeros((2, len(x)), bool)
        self.is_training[training_indices] = self.is_validation[validation_indices] = True
        self._validation_scores = validation_scores
        self._score_positions = np.zeros(len(x), int)
        self._score_positions[validation_indices] = np.arange(len(validation_indices))

    def has_enough_groups(self, indices: Array) -> bool:
        return len(np.unique(self.groups[indices])) >= _MIN_GROUP_COUNT

    def compute_labeled_scores(
        self, indices: Array, needs_embedding: bool = False
    ) -> LabeledScores:
        """Return the scores of the rows `indices`, from the validation scores if they suffice."""
        stored = self._validation_scores
        if (
            stored is not None
            and self.is_validation[indices].all()
            and not (needs_embedding and stored.embedding is None)
        ):
            scores = stored[self._score_positions[indices]]
        else:
            chunks = iterate_chunks(self.x, indices)
            scores = Scores.concatenate([self.predictor.compute_scores(x) for _, x in chunks])
        return LabeledScores(scores, self.y[indices], self.groups[indices])

    @cached_property
    def validation_sample(self) -> LabeledScores:
        return self.compute_labeled_scores(_sample_indices(self.is_validation, _CALIBRATION_ROWS))

    @cached_property
    def calibrated_policy(self) -> Policy:
        """A policy that only supplies calibrated probabilities."""
        ranking = self.predictor.score_metadata.ranking
        return fit_probabilities(Policy(OperatingPoint()), self.validation_sample, ranking)

    def compute_outputs(self, x: Array) -> Array:
        """Return calibrated probabilities, or for regression standardized predictions."""
        scores = self.predictor.compute_scores(x)
        if self.predictor.score_metadata.classes is None:
            return np.asarray(scores.logits / (np.std(self.y[self.is_training]) or 1.0))
        return np.asarray(self.calibrated_policy.decide(scores).probabilities)


def build_value_layout(schema: InputSchema | None) -> ValueLayout:
    """Return the layout of the schema's number, category and date columns."""
    if schema is None:
        return ValueLayout()
    kinds = [
        "category" if column.is_categorical else "date" if column.is_time else column.kind
        for column in schema.features
    ]
    indices = [index for index, kind in enumerate(kinds) if kind in ("number", "category", "date")]
    slot_indices = [schema.feature_slices[index].start for index in indices]
    has_opaque_columns = len(indices) < len(kinds)
    return ValueLayout([kinds[i] for i in indices], slot_indices, indices, has_opaque_columns)


def fit_range_guards(rows: FittingRows, layout: ValueLayout) -> list[Guard]:
    guards: list[Guard] = [EmptyRowGuard()] if layout.has_opaque_columns else []
    if guards and not layout.kinds:
        return guards
    is_vector = rows.x.ndim == 2
    max_count = len(rows.x) if is_vector else max(16, _SAMPLE_VALUE_COUNT // rows.row_size)
    sample = rows.x[_sample_indices(rows.is_training, max_count)]
    return [*guards, InputRangeGuard.fit(sample, layout)]


def fit_category_guard(rows: FittingRows, layout: ValueLayout) -> list[Guard]:
    if "category" not in layout.kinds or not rows.is_validation.any():
        return []
    guard = UnknownCategoryGuard.fit(
        rows.x, layout, rows.groups, rows.is_training, rows.is_validation, rows.compute_outputs
    )
    return [guard] if guard else []


def _sample_balanced_indices(rows: FittingRows, max_count: int) -> Array:
    """Return validation rows, taking the classes in turn so that a rare one counts equally."""
    indices = np.random.default_rng(0).permutation(np.flatnonzero(rows.is_validation))
    if rows.predictor.score_metadata.classes is not None:
        ranks = pd.Series(indices).groupby(rows.y[indices]).cumcount()
        indices = indices[np.argsort(ranks.to_numpy(), kind="stable")]
    return indices[:max_count]


def _accepts_missing_values(predictor: Predictor, row: Array) -> bool:
    try:
        scores = predictor.compute_scores(np.full_like(row, np.nan))
    except ValueError:  # As scikit-learn's estimators raise, inside a custom predictor.
        return False
    return bool(np.isfinite(scores.logits).all() and np.isfinite(scores.margin).all())


def fit_missing_value_guard(rows: FittingRows, schema: InputSchema) -> list[Guard]:
    if rows.x.ndim != 2 or not rows.is_validation.any():
        return []
    slices = schema.feature_slices or [slice(index, index + 1) for index in range(rows.row_size)]
    is_missing = np.isnan(rows.x)[rows.is_training | rows.is_validation]
    is_missing = is_missing[:, [part.start for part in slices]]
    # If an array had no NaN, the range guard rejects every one.
    if not (schema.features or is_missing.any()):
        return []
    sample = rows.x[_sample_balanced_indices(rows, _BLANKED_ROWS)]
    if not _accepts_missing_values(rows.predictor, sample[:1]):
        return []
    guard = MissingValueGuard.fit(is_missing, slices, sample, rows.compute_outputs)
    return [guard] if guard else []


def _fit_table_guard(rows: FittingRows, layout: ValueLayout) -> TableDistanceGuard | None:
    max_count = int(np.clip(_TABLE_SAMPLE_VALUE_COUNT // rows.row_size, 2_000, _MAX_TABLE_ROWS))
    indices = _sample_indices(rows.is_training, max_count)
    if not rows.has_enough_groups(indices):
        return None
    values = layout.extract_inputs(rows.x[indices]).values
    kinds = layout.kinds or ["number"] * values.shape[1]
    return TableDistanceGuard.fit(values, kinds, rows.groups[indices], _TABLE_REJECTION_RATE)


def _fit_pixel_guard(rows: FittingRows) -> PixelStatisticsGuard | None:
    max_count = int(np.clip(_PIXEL_SAMPLE_VALUE_COUNT // rows.row_size, 64, 4_000))
    indices = _sample_indices(rows.is_training, max_count)
    if not rows.has_enough_groups(indices):
        return None
    return PixelStatisticsGuard.fit(rows.x[indices], rows.groups[indices], _PIXEL_REJECTION_RATE)


def _fit_embedding_guard(rows: FittingRows, max_rate: float) -> EmbeddingGuard | None:
    classes = rows.predictor.score_metadata.classes
    max_count = int(np.clip(_EMBEDDING_ROWS_PER_CLASS * len(classes or ()), *_EMBEDDING_ROWS))
    training = _sample_indices(rows.is_training, max_count)
    held_out = _sample_indices(rows.is_validation & ~rows.is_training, max_count // 2)
    if (
        not rows.has_enough_groups(training)
        or rows.compute_labeled_scores(training[:1], True).scores.embedding is None
    ):
        return None
    parts = [rows.compute_labeled_scores(part, True) for part in (training, held_out) if len(part)]
    sample = LabeledScores.concatenate(parts)
    is_training = np.arange(len(sample)) < len(training)
    is_finite = np.isfinite(np.hstack([sample.scores.embedding, sample.scores.logits])).all(axis=1)
    if not rows.has_enough_groups(training[is_finite[is_training]]):
        return None
    confidence_model = rows.calibrated_policy if classes and rows.is_validation.any() else None
    return EmbeddingGuard.fit(sample[is_finite], is_training[is_finite], max_rate, confidence_model)


def fit_distance_guards(rows: FittingRows, layout: ValueLayout) -> list[Guard]:
    """Return the out-of-distribution guards: on the inputs, and on the predictor's embedding."""
    input_guard: TableDistanceGuard | PixelStatisticsGuard | None = None
    if rows.x.ndim == 2:
        input_guard = _fit_table_guard(rows, layout)
    elif rows.x.ndim == 4:
        input_guard = _fit_pixel_guard(rows)
    guards: list[Guard] = [input_guard] if input_guard else []
    if rows.x.ndim != 2 or layout.has_opaque_columns:
        input_rate = min(input_guard.rejection_rate, _TABLE_REJECTION_RATE) if input_guard else 0
        max_rate = MAX_REJECTION_RATE - input_rate
        if embedding_guard := _fit_embedding_guard(rows, max_rate):
            guards.append(embedding_guard)
    return guards


def fit_subgroupings(
    rows: FittingRows, layout: ValueLayout, schema: InputSchema
) -> list[Subgrouping]:
    """Return a subgrouping per column; in a wide table, for categories first."""
    order = sorted(range(len(layout.kinds)), key=lambda index: layout.kinds[index] != "category")
    subgroupings = []
    for index in sorted(order[:_MAX_SUBGROUPINGS]):
        column = schema.features[layout.column_indices[index]]
        values = rows.x[rows.is_training, layout.slot_indices[index]]
        if column.is_categorical:
            values = values[values >= 0]
        subgrouping = Subgrouping.fit(
            column.name, index, column.is_categorical, values, column.format_value
        )
        if subgrouping:
            subgroupings.append(subgrouping)
    return subgroupings
