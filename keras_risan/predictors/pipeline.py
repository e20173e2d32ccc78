"""The deployed rule: an input schema, a predictor, guards and a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from keras_risan.inputs.schema import InputSchema
from keras_risan.predictors.base import Predictor
from keras_risan.predictors.guard_fitting import (
    FittingRows,
    build_value_layout,
    fit_category_guard,
    fit_distance_guards,
    fit_missing_value_guard,
    fit_range_guards,
    fit_subgroupings,
)
from keras_risan.predictors.tabular.blocks import SINGLE_THREADED_BLAS
from keras_risan.selection.array_ops import cast_tensor, make_constant
from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.guards.base import Guard, ValueLayout
from keras_risan.selection.guards.registry import deserialize_guard, serialize_guard
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Decisions, Policy, format_decisions
from keras_risan.selection.scores import NO_COLUMN, PASSED, LabeledScores, ScoreMetadata, Scores
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.batching import iterate_chunks
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array, Json, Namespace, Tensor

FORMAT_VERSION = 2  # Of this record, and of the run directory around it.


@dataclass(frozen=True, eq=False)
class SelectivePipeline:
    """Decides, for encoded inputs, whether to answer and with what.

    Attributes:
        schema: How raw input is encoded. None for inputs that no schema describes.
        predictor: The source of scores.
        guards: Checked in order; the first that rejects a row gives its reason.
        policy: The rule from scores to decisions.
        subgroups: The subgroupings that the columns of `Scores.subgroups` refer to.
        stored_metadata: If set, it stands in for the predictor's, which then need not be loaded.
    """

    schema: InputSchema | None
    predictor: Predictor
    guards: Sequence[Guard] = ()
    policy: Policy = field(default_factory=Policy)
    subgroups: Sequence[Subgrouping] = ()
    stored_metadata: ScoreMetadata | None = None

    @property
    def metadata(self) -> ScoreMetadata:
        """The predictor's metadata, with the expected rejection rate of the guards."""
        rate = sum(getattr(guard, "rejection_rate", 0.0) for guard in self.guards)
        metadata = self.stored_metadata or self.predictor.score_metadata
        return replace(metadata, guard_rejection_rate=rate)

    @property
    def classes(self) -> Sequence[Any] | None:
        return self.metadata.classes

    @property
    def column_names(self) -> list[str]:
        """The names that `reason_column` indexes."""
        return [column.name for column in self.schema.features] if self.schema else []

    @cached_property
    def layout(self) -> ValueLayout:
        return build_value_layout(self.schema)

    def with_policy(self, policy: Policy) -> Self:
        return replace(self, policy=policy)

    def calibrate(
        self,
        point: OperatingPoint,
        calibration: LabeledScores,
        certification: LabeledScores | None = None,
    ) -> Self:
        """Return the pipeline with a policy fitted by `fit_policy`, on scores that passed guards."""
        return self.with_policy(
            fit_policy(
                self.metadata, point, calibration, certification, self.subgroups, self.policy
            )
        )

    def apply_guards(
        self, x: Tensor, scores: Scores, xp: Namespace = np, indices: Array | None = None
    ) -> Scores:
        """Return the `scores` of `x`, or of `x[indices]`, with guard results and no embedding."""
        if xp is not np:
            return self._guard_batch(x, scores, xp, self.policy.subgroup_index is not None)
        if not self.guards and not self.subgroups:
            return replace(scores, embedding=None)
        _require_rows(x, indices)
        chunks = iterate_chunks(x, indices)
        parts = [self._guard_batch(chunk, scores[rows], np, True) for rows, chunk in chunks]
        return Scores.concatenate(parts)

    def _guard_batch(self, x: Tensor, scores: Scores, xp: Namespace, has_subgroups: bool) -> Scores:
        if not self.guards and not self.subgroups:
            return replace(scores, embedding=None)
        inputs = self.layout.extract_inputs(x, scores, xp)
        reason = xp.zeros_like(scores.margin[:, 0], dtype="int32")
        reason_column = reason + NO_COLUMN
        columns = make_constant(xp, [NO_COLUMN, *self.layout.column_indices], "int32")
        for guard in self.guards:
            # Unparsable cells are infinite by design.
            with np.errstate(over="ignore", invalid="ignore"):
                result = guard.check_rows(inputs, xp)
            if result is None:
                continue
            is_first = result.is_rejected & xp.equal(reason, PASSED)
            reason = cast_tensor(xp, xp.where(is_first, guard.reason, reason), "int32")
            cause = result.column_index
            if result.value_index is not None and self.layout.kinds:
                cause = xp.take(columns, cast_tensor(xp, result.value_index, "int32") + 1)
            if cause is not None and self.schema and self.schema.features:
                reason_column = xp.where(is_first, cause, reason_column)
        codes = [item.compute_codes(inputs, xp) for item in self.subgroups if has_subgroups]
        return replace(
            scores,
            embedding=None,
            reason=reason,
            reason_column=reason_column,
            subgroups=xp.stack(codes, axis=1) if codes else None,
        )

    def _compute_guarded_scores(
        self, x: Array, indices: Array | None, has_subgroups: bool
    ) -> Scores:
        _require_rows(x, indices)
        parts = []
        for _, chunk in iterate_chunks(x, indices):
            scores = self.predictor.compute_scores(chunk)
            # Idle BLAS threads spin after a product, on the cores that score the next chunk.
            with SINGLE_THREADED_BLAS:
                parts.append(self._guard_batch(chunk, scores, np, has_subgroups))
        return parts[0] if len(parts) == 1 else Scores.concatenate(parts)

    def compute_scores(self, x: Array, indices: Array | None = None) -> Scores:
        """Return the scores of the encoded `x`, or of `x[indices]`, with guards and subgroups."""
        return self._compute_guarded_scores(x, indices, True)

    def decide(self, x: Array) -> Decisions:
        """Return the decision for each of the encoded rows `x`."""
        has_subgroups = self.policy.subgroup_index is not None
        return self.policy.decide(self._compute_guarded_scores(x, None, has_subgroups))

    def predict(self, x: Array, top_k: int = 0, probabilities: bool = False) -> dict[str, Array]:
        """Return the public fields of `format_decisions` for the encoded rows `x`."""
        decisions = self.decide(x)
        return format_decisions(decisions, self.classes, self.column_names, top_k, probabilities)

    def to_json(self) -> Json:
        return {
            "format_version": FORMAT_VERSION,
            "schema": self.schema.to_json() if self.schema else None,
            "guards": [serialize_guard(guard) for guard in self.guards],
            "policy": self.policy.to_json(),
            "subgroups": [subgrouping.to_json() for subgrouping in self.subgroups],
            "metadata": self.metadata.to_json(),
            "predictor": self.predictor.to_json(),
        }

    @classmethod
    def from_json(cls, record: Json, predictor: Predictor) -> Self:
        """Return the pipeline of `record` around `predictor`, which is not used until it scores."""
        return cls(
            InputSchema.from_json(record["schema"]) if record["schema"] else None,
            predictor,
            [deserialize_guard(guard) for guard in record["guards"]],
            Policy.from_json(record["policy"]),
            [Subgrouping.from_json(subgrouping) for subgrouping in record.get("subgroups", ())],
            ScoreMetadata.from_json(record["metadata"]) if record.get("metadata") else None,
        )


def _require_rows(x: Array, indices: Array | None) -> None:
    if not len(x if indices is None else indices):
        raise RisanError("There are no rows to predict.")


def build_pipeline(
    schema: InputSchema,
    predictor: Predictor,
    x: Array,
    y: Array,
    training_indices: Array,
    validation_indices: Array,
    out_of_distribution: bool = True,
    groups: Array | None = None,
    validation_scores: Scores | None = None,
) -> SelectivePipeline:
    """Fit the guards and subgroupings, and return a pipeline with the predictor's native rule.

    Args:
        schema: The schema that encoded `x`.
        predictor: The trained predictor.
        x: Encoded rows.
        y: The class index or target value of each row of `x`.
        training_indices: The rows that the predictor trained on.
        validation_indices: Held-out rows. For a cross-fitted or external predictor they may equal
            `training_indices`. Neither set may contain certification or test rows.
        out_of_distribution: Whether to fit the out-of-distribution guards.
        groups: A code per row of `x`, shared by rows that are not independent.
        validation_scores: The out-of-sample scores of the rows `validation_indices`, in that
            order, if known. Their embedding, if any, replaces the predictor's for these rows.
    """
    rows = FittingRows(
        predictor, x, y, groups, training_indices, validation_indices, validation_scores
    )
    layout = build_value_layout(schema)
    guards = [*fit_range_guards(rows, layout), *fit_category_guard(rows, layout)]
    if out_of_distribution:
        guards += [*fit_missing_value_guard(rows, schema), *fit_distance_guards(rows, layout)]
    subgroups = fit_subgroupings(rows, layout, schema)
    return SelectivePipeline(schema, predictor, guards, Policy(), subgroups)
