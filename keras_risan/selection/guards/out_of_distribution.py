"""The out-of-distribution guard for images and text, on the predictor's embedding."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from keras_risan.selection.array_ops import cast_tensor
from keras_risan.selection.guards.base import GuardInputs, GuardResult
from keras_risan.selection.guards.mahalanobis import (
    MahalanobisModel,
    cross_fit_distances,
    estimate_rejection_rate,
    select_distance_threshold,
)
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import OUT_OF_DISTRIBUTION, LabeledScores, Scores
from keras_risan.utils.types import Array, Json, Namespace, Tensor

_DISCOUNT_QUANTILES = (0.9, 0.995)  # The discount is the ratio of these two distances.
_DISCOUNT_CONFIDENCES = (0.7, 0.85)


def _normalize_embedding(embedding: Tensor, xp: Namespace = np) -> Tensor:
    embedding = cast_tensor(xp, embedding, "float32")
    return embedding / xp.sqrt(xp.sum(xp.square(embedding), axis=1, keepdims=True) + 1e-20)


def _compute_tail_mean(distances: Array) -> float:
    return float(distances[distances >= np.quantile(distances, 0.75)].mean())


def _compute_discounts(
    scores: Scores, confidence_model: Policy | None, discount: float, xp: Namespace = np
) -> Tensor:
    """Return each row's factor: `discount` at a low confidence, rising to 1 at a high one."""
    if confidence_model is None:
        return 1.0
    low, high = _DISCOUNT_CONFIDENCES
    uncertainty = (high - confidence_model.decide(scores, xp).confidence) / (high - low)
    return xp.exp(math.log(discount) * xp.clip(uncertainty, 0.0, 1.0))


@dataclass(frozen=True)
class EmbeddingGuard:
    """Rejects rows whose unit-length embedding is far from every class mean.

    Uncertain rows are usually abstained on anyway, so their distances are discounted, and most of
    the rejection budget goes to the rows that would be answered.

    Attributes:
        model: The Gaussian model of the training embeddings.
        threshold: The largest accepted squared Mahalanobis distance.
        rejection_rate: The expected share of new in-distribution rows that is rejected.
        confidence_model: Gives the calibrated confidence. None discounts no row.
        discount: The factor on the distance of an uncertain row.
    """

    kind: ClassVar[str] = "embedding_distance"
    reason: ClassVar[int] = OUT_OF_DISTRIBUTION

    model: MahalanobisModel
    threshold: float
    rejection_rate: float
    confidence_model: Policy | None = None
    discount: float = 1.0

    @classmethod
    def fit(
        cls,
        rows: LabeledScores,
        is_training: Array,
        max_rate: float,
        confidence_model: Policy | None = None,
    ) -> Self:
        """Return the guard that rejects at most `max_rate` of new in-distribution rows.

        Args:
            rows: Scores with embeddings.
            is_training: The rows to fit the model to. The predictor did not train on the others.
            max_rate: The rejection budget.
            confidence_model: A policy with calibrated probabilities, for a classifier.
        """
        embedding = _normalize_embedding(rows.scores.embedding)
        features = embedding[is_training]
        is_regression = rows.scores.logits.shape[1] == 1
        labels = np.zeros(len(features), int) if is_regression else rows.y[is_training]
        model = MahalanobisModel.fit(features, labels)
        distances = np.empty(len(embedding))
        distances[is_training] = cross_fit_distances(
            lambda fitted, measured: MahalanobisModel.fit(
                features[fitted], labels[fitted]
            ).compute_distances(features[measured]),
            rows.groups[is_training],
        )
        is_held_out = is_training if is_training.all() else ~is_training
        if not is_training.all():
            distances[is_held_out] = model.compute_distances(embedding[is_held_out])

        high, extreme = np.quantile(np.maximum(distances, 1e-12), _DISCOUNT_QUANTILES)
        discount = float(high / extreme)
        distances *= _compute_discounts(rows.scores, confidence_model, discount)
        # A network maps its training rows closer to their class than new rows.
        training_tail = max(_compute_tail_mean(distances[is_training]), 1e-12)
        distances[is_training] *= max(
            1.0, _compute_tail_mean(distances[is_held_out]) / training_tail
        )
        # The slack keeps rounding from rejecting rows that tie with the threshold.
        threshold = select_distance_threshold(distances, rows.groups, max_rate) * 1.001 + 1e-3
        rejection_rate = estimate_rejection_rate(distances, threshold)
        return cls(model, threshold, rejection_rate, confidence_model, discount)

    def compute_distances(self, embedding: Tensor, xp: Namespace = np) -> Tensor:
        """Return each row's squared distance, without the discount."""
        return self.model.compute_distances(_normalize_embedding(embedding, xp), xp)

    def check_rows(self, inputs: GuardInputs, xp: Namespace = np) -> GuardResult | None:
        scores = inputs.scores
        if scores is None or scores.embedding is None:  # Out-of-fold scores may have none.
            return None
        distances = self.compute_distances(scores.embedding, xp)
        discounts = _compute_discounts(scores, self.confidence_model, self.discount, xp)
        return GuardResult(distances * discounts > self.threshold)

    def to_json(self) -> Json:
        confidence_model = self.confidence_model.to_json() if self.confidence_model else None
        return vars(self) | {"model": self.model.to_json(), "confidence_model": confidence_model}

    @classmethod
    def from_json(cls, record: Json) -> Self:
        policy = record["confidence_model"]
        return replace(
            cls(**record),
            model=MahalanobisModel.from_json(record["model"]),
            confidence_model=Policy.from_json(policy) if policy else None,
        )
