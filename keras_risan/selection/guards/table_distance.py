"""The out-of-distribution guard for tables and vectors, on the encoded columns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np

from keras_risan.selection.array_ops import make_constant
from keras_risan.selection.guards.base import GuardInputs, GuardResult
from keras_risan.selection.guards.mahalanobis import (
    MahalanobisModel,
    cross_fit_distances,
    estimate_rejection_rate,
    select_distance_threshold,
)
from keras_risan.selection.scores import NO_COLUMN, OUT_OF_DISTRIBUTION
from keras_risan.utils.types import Array, Json, Namespace, Tensor

_MAX_FEATURES = 1_024
_MAX_LEVELS = 8
_MIN_LEVEL_SHARE = 0.02
_MAX_TRAINING_Z_SCORE = 6.0
_IMPUTATION_STEPS = 4  # Conjugate gradient is exact for this many missing features.
# The extreme rows of a table are often its easiest, so only rows well past the tail are rejected.
_THRESHOLD_FACTOR = 1.25


def _compute_quantiles(values: Array, levels: Sequence[float]) -> Array:
    """Return `np.quantile(values, levels)`, whose overhead would dominate on a wide table."""
    positions = np.multiply(levels, len(values) - 1)
    return np.asarray(np.interp(positions, np.arange(len(values)), np.sort(values)))


@dataclass(frozen=True)
class TableStandardizer:
    """Maps encoded columns to standardized features: `(asinh((v - center) / scale) - mean) / std`.

    Attributes:
        value_indices: The source of each feature, as an index into `GuardInputs.values`.
        levels: For an indicator feature, its category code; otherwise -1.
        level_counts: For an indicator feature, the first code that is too rare to model.
    """

    value_indices: Sequence[int]
    levels: Sequence[int]
    level_counts: Sequence[int]
    centers: Sequence[float]
    scales: Sequence[float]
    means: Sequence[float]
    stds: Sequence[float]

    @classmethod
    def fit(cls, values: Array, kinds: Sequence[str]) -> Self | None:
        """Return the standardizer, or None if no number or category varies. Dates are skipped."""
        features: list[tuple[int, int, int, float, float]] = []
        for index, kind in enumerate(kinds):
            if len(features) >= _MAX_FEATURES:
                break
            column = values[np.isfinite(values[:, index]), index].astype(float)
            if kind == "date" or len(column) < 2 or not np.ptp(column):
                continue
            if kind == "category":  # Codes are in order of falling frequency; 0 is the baseline.
                shares = np.bincount(column.astype(int))[:_MAX_LEVELS] / len(values)
                count = int(np.cumprod(shares >= _MIN_LEVEL_SHARE).sum())
                features += [(index, level, count, 0.0, 1.0) for level in range(1, count)]
                continue
            low, center, high = _compute_quantiles(column, [0.25, 0.5, 0.75])
            spread = (high - low) or column.std()
            # asinh compresses a heavy tail, and is nearly linear on a ten times larger scale.
            is_heavy_tailed = _compute_quantiles(np.abs(column - center), [0.995])[0] > 4 * spread
            features.append(
                (index, -1, 0, float(center), float(spread * (1 if is_heavy_tailed else 10)))
            )
        if not features:
            return None
        sources = [list(field) for field in zip(*features, strict=True)]
        count = len(sources[0])
        unscaled = cls(*sources, [0.0] * count, [1.0] * count)  # type: ignore[call-arg]
        transformed, is_missing = unscaled.transform_values(values)
        counts = np.maximum(len(values) - is_missing.sum(axis=0), 1)
        means = transformed.sum(axis=0, dtype=float) / counts
        deviations = np.where(is_missing, 0.0, np.abs(transformed - means))
        # The floor keeps a rare value from dominating every distance.
        floors = deviations.max(axis=0) / _MAX_TRAINING_Z_SCORE
        stds = np.maximum(np.sqrt(np.square(deviations).sum(axis=0) / counts), floors)
        return replace(unscaled, means=means.tolist(), stds=np.where(stds > 0, stds, 1).tolist())

    def transform_values(self, values: Tensor, xp: Namespace = np) -> tuple[Tensor, Tensor]:
        """Return the features, 0 where they are missing, and the mask of the missing ones."""
        values = xp.take(values, make_constant(xp, self.value_indices, "int32"), axis=1)
        is_missing = xp.logical_not(xp.isfinite(values))
        if max(self.levels) >= 0:
            is_indicator = make_constant(xp, np.greater_equal(self.levels, 0), "bool")
            is_missing = is_missing | (
                is_indicator & (values >= make_constant(xp, self.level_counts))
            )
            matches = xp.equal(values, make_constant(xp, self.levels))
            values = xp.where(is_indicator, xp.where(matches, xp.ones_like(values), 0.0), values)
        scaled = (values - make_constant(xp, self.centers)) / make_constant(xp, self.scales)
        features = (xp.arcsinh(scaled) - make_constant(xp, self.means)) / make_constant(
            xp, self.stds
        )
        return xp.where(is_missing, 0.0, features), is_missing


def _compute_marginal_distances(
    model: MahalanobisModel, features: Tensor, is_missing: Tensor, xp: Namespace = np
) -> tuple[Tensor, Tensor]:
    """Return the squared distances over the present features, and half their gradients.

    Minimizing the distance over the missing features, by conjugate gradient, marginalizes them.
    """
    apply_precision = model.build_precision_operator(xp)

    def compute_dot(left: Tensor, right: Tensor) -> Tensor:
        return xp.sum(left * right, axis=1, keepdims=True)

    centered = features - make_constant(xp, model.means[0])
    gradients = apply_precision(centered)
    if xp is not np or is_missing.any():
        residuals = directions = xp.where(is_missing, -gradients, 0.0)
        for _ in range(_IMPUTATION_STEPS):
            products, squared_norms = apply_precision(directions), compute_dot(residuals, residuals)
            steps = squared_norms / (compute_dot(directions, products) + 1e-12)
            centered, gradients = centered + steps * directions, gradients + steps * products
            residuals = xp.where(is_missing, -gradients, 0.0)
            momentum = compute_dot(residuals, residuals) / (squared_norms + 1e-12)
            directions = residuals + momentum * directions
    return compute_dot(centered, gradients)[:, 0], gradients


@dataclass(frozen=True)
class TableDistanceGuard:
    """Rejects rows whose combination of values is far from the training rows.

    Attributes:
        standardizer: Maps the encoded columns to features.
        model: The Gaussian model of the training features.
        threshold: The largest accepted squared Mahalanobis distance.
        rejection_rate: The expected share of new in-distribution rows that is rejected.
    """

    kind: ClassVar[str] = "table_distance"
    reason: ClassVar[int] = OUT_OF_DISTRIBUTION

    standardizer: TableStandardizer
    model: MahalanobisModel
    threshold: float
    rejection_rate: float

    @classmethod
    def fit(
        cls, values: Array, kinds: Sequence[str], groups: Array, max_rate: float
    ) -> Self | None:
        """Return the guard that rejects at most `max_rate` of new in-distribution rows.

        The result is None if the columns `values`, of types `kinds`, give no feature.
        """
        if (standardizer := TableStandardizer.fit(values, kinds)) is None:
            return None

        def fit_and_measure(fitted: Array, measured: Array) -> Array:
            # Each fold has its own standardizer, which a held-out extreme value cannot widen.
            fold_standardizer = TableStandardizer.fit(values[fitted], kinds) or standardizer
            features, is_missing = fold_standardizer.transform_values(values)
            model = MahalanobisModel.fit(features[fitted])
            return np.asarray(
                _compute_marginal_distances(model, features[measured], is_missing[measured])[0]
            )

        distances = cross_fit_distances(fit_and_measure, groups)
        threshold = select_distance_threshold(distances, groups, max_rate) * _THRESHOLD_FACTOR
        model = MahalanobisModel.fit(standardizer.transform_values(values)[0])
        return cls(standardizer, model, threshold, estimate_rejection_rate(distances, threshold))

    def check_rows(self, inputs: GuardInputs, xp: Namespace = np) -> GuardResult:
        features, is_missing = self.standardizer.transform_values(inputs.values, xp)
        distances, gradients = _compute_marginal_distances(self.model, features, is_missing, xp)
        # One column is the cause if marginalizing it alone would remove most of the distance.
        precision_diagonal = (1 - np.square(self.model.basis).sum(axis=1)) / self.model.variance
        reductions = xp.square(gradients) / make_constant(xp, precision_diagonal)
        sources = make_constant(xp, self.standardizer.value_indices, "int32")
        value_index = xp.take(sources, xp.argmax(reductions, axis=1))
        has_cause = 2 * xp.max(reductions, axis=1) > distances
        return GuardResult(distances > self.threshold, xp.where(has_cause, value_index, NO_COLUMN))

    def to_json(self) -> Json:
        parts = {"standardizer": asdict(self.standardizer), "model": self.model.to_json()}
        return vars(self) | parts

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cls(
            TableStandardizer(**record["standardizer"]),
            MahalanobisModel.from_json(record["model"]),
            record["threshold"],
            record["rejection_rate"],
        )
