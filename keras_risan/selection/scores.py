"""A predictor's outputs, with and without labels."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np

from keras_risan.utils.types import Array, Json, Tensor

# The reasons for an abstention, indexed by reason code.
REASONS = ("", "low_confidence", "invalid_input", "unknown_category", "out_of_distribution")
PASSED, LOW_CONFIDENCE, INVALID_INPUT, UNKNOWN_CATEGORY_REASON, OUT_OF_DISTRIBUTION = range(5)
NO_COLUMN = -1

# The score that ranks a method's rows: its margin, its calibrated softmax response, or a fitted
# combination of both that also uses the auxiliary head.
type Ranking = Literal["margin", "softmax", "blend"]


@dataclass(frozen=True)
class Scores:
    """The outputs for a batch. A predictor sets the first four fields and a pipeline the rest.

    Attributes:
        logits: (rows, classes), or (rows, 1) with the predicted value for regression.
        margin: (rows, bands). The method's native rule answers where it is above 0. A method
            trained for several costs has one band per cost.
        auxiliary: (rows, classes), the logits of a second head that calibration may use.
        embedding: (rows, features), the input of the out-of-distribution guard. Never stored.
        reason: (rows,) int32 indices into `REASONS`; 0 where every guard passed.
        reason_column: (rows,) int32 index of the feature column at cause, or -1.
        subgroups: (rows, subgroupings) subgroup codes.
    """

    logits: Tensor
    margin: Tensor
    auxiliary: Tensor = None
    embedding: Tensor = None
    reason: Tensor = None
    reason_column: Tensor = None
    subgroups: Tensor = None

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Tensor]) -> Self:
        """Return the entries of `outputs` that are named like a field. Others are ignored."""
        return cls(
            **{item.name: outputs[item.name] for item in fields(cls) if item.name in outputs}
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Scores"]) -> Self:
        """Return the rows of all `parts`.

        A part without guard results counts as passed. Any other field is kept only if every part
        has it.
        """
        arrays = {}
        defaults = {"reason": PASSED, "reason_column": NO_COLUMN}
        for name in (item.name for item in fields(cls)):
            values = [getattr(part, name) for part in parts]
            if name in defaults and any(value is not None for value in values):
                values = [
                    np.full(len(part), defaults[name], "int32") if value is None else value
                    for part, value in zip(parts, values, strict=True)
                ]
            if all(value is not None for value in values):
                arrays[name] = np.concatenate(values)
        return cls(**arrays)

    def to_arrays(self) -> dict[str, Array]:
        """Return the fields to store: those that are set, except `embedding`."""
        stored = vars(replace(self, embedding=None))
        return {name: value for name, value in stored.items() if value is not None}

    def __getitem__(self, indices: Any) -> Self:
        present = {name: value for name, value in vars(self).items() if value is not None}
        return replace(self, **{name: value[indices] for name, value in present.items()})

    def __len__(self) -> int:
        return len(self.logits)


@dataclass(frozen=True)
class LabeledScores:
    """Scores with their labels.

    Attributes:
        scores: Out-of-sample scores.
        y: Class indices, or target values for regression.
        groups: A code per row. Rows that share a code are not independent.
        in_sample: For out-of-fold scores, the same rows scored by an ensemble member that trained
            on them, and by the deployed ensemble. Indexing drops it.
        weights: The inverse of each row's probability of being labeled; None if all are equal.
        times: A number per row that increases with time, if the rows are ordered in time.
    """

    scores: Scores
    y: Array
    groups: Array
    in_sample: tuple[Scores, Scores] | None = None
    weights: Array | None = None
    times: Array | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["LabeledScores"]) -> Self:
        """Return the rows of all `parts`, with unchanged group codes and without `in_sample`."""
        is_weighted = any(part.weights is not None for part in parts)
        times = [part.times for part in parts if part.times is not None]
        return cls(
            Scores.concatenate([part.scores for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.groups for part in parts]),
            weights=np.concatenate([part.get_weights() for part in parts]) if is_weighted else None,
            times=np.concatenate(times) if len(times) == len(parts) else None,
        )

    def __getitem__(self, indices: Any) -> Self:
        return type(self)(
            self.scores[indices],
            self.y[indices],
            self.groups[indices],
            weights=None if self.weights is None else self.weights[indices],
            times=None if self.times is None else self.times[indices],
        )

    def __len__(self) -> int:
        return len(self.y)

    def get_weights(self) -> Array:
        """Return `weights`, or ones."""
        return np.ones(len(self)) if self.weights is None else np.asarray(self.weights, float)

    def split_groups(self, share: float) -> tuple[Array, Array]:
        """Return the row masks of a reproducible random `share` of the groups, and of the rest."""
        groups = np.random.default_rng(0).permutation(np.unique(self.groups))
        is_selected = np.isin(self.groups, groups[: max(1, int(share * len(groups)))])
        return is_selected, ~is_selected


@dataclass(frozen=True)
class ScoreMetadata:
    """The properties of a predictor that calibration depends on.

    Attributes:
        classes: The labels in the order of the logits, or None for regression.
        ranking: The score that ranks rows.
        band_costs: The cost `d` that each band of `margin` was trained for.
        native_rule_description: The method's own abstention rule, if it has one.
        guard_rejection_rate: The share of new in-distribution rows that the out-of-distribution
            guards are expected to reject, or 0 without such a guard. The pipeline sets it.
    """

    classes: Sequence[Any] | None
    ranking: Ranking = "softmax"
    band_costs: Sequence[float] = ()
    native_rule_description: str | None = None
    guard_rejection_rate: float = 0.0

    def to_json(self) -> Json:
        classes = None if self.classes is None else list(self.classes)
        return asdict(self) | {"classes": classes, "band_costs": list(self.band_costs)}

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cls(**record)
