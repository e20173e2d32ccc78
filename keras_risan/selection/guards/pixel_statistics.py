"""The out-of-distribution guard on an image's intensity histogram, color and edges."""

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
from keras_risan.selection.scores import OUT_OF_DISTRIBUTION
from keras_risan.utils.types import Array, Json, Namespace, Tensor

_BIN_COUNT = 8
# These two keep compression or resizing from mattering when the training images are very alike.
_RIDGE_VARIANCE = 0.02**2
_MIN_THRESHOLD = 40.0


def _compute_statistics(images: Tensor, low: float, high: float, xp: Namespace = np) -> Tensor:
    """Return the square roots of a soft histogram, the mean chroma and the mean edge strength."""
    pixels = xp.clip((cast_tensor(xp, images, "float32") - low) / (high - low), 0.0, 1.0)
    gray = xp.mean(pixels, axis=3, keepdims=True)
    positions = gray * (_BIN_COUNT - 1)
    maps = (xp.maximum(1 - xp.abs(positions - index), 0.0) for index in range(_BIN_COUNT))
    means = [xp.mean(values, axis=(1, 2, 3)) for values in maps]
    means.append(xp.mean(xp.abs(pixels - gray), axis=(1, 2, 3)))
    means.append(xp.mean(xp.abs(gray[:, 1:] - gray[:, :-1]), axis=(1, 2, 3)))
    return xp.sqrt(xp.stack(means, axis=1) + 1e-4)


@dataclass(frozen=True)
class PixelStatisticsGuard:
    """Rejects images of another kind, such as scans shown to a model of photos.

    A network can learn to ignore such differences, so its embedding does not always show them.

    Attributes:
        low: The darkest training value.
        high: The brightest training value.
        model: The Gaussian model of the training images' statistics.
        threshold: The largest accepted squared Mahalanobis distance.
        rejection_rate: The expected share of new in-distribution rows that is rejected.
    """

    kind: ClassVar[str] = "pixel_statistics"
    reason: ClassVar[int] = OUT_OF_DISTRIBUTION

    low: float
    high: float
    model: MahalanobisModel
    threshold: float
    rejection_rate: float

    @classmethod
    def fit(cls, images: Array, groups: Array, max_rate: float) -> Self | None:
        """Return the guard that rejects at most `max_rate` of new in-distribution images.

        The result is None if `images` are constant or not finite, or are one pixel high.
        """
        low, high = float(images.min()), float(images.max())
        if not 0 < high - low < np.inf or images.shape[1] < 2:
            return None
        batches = np.array_split(images, min(len(images), 1 + images.size // 2**22))
        features = np.concatenate([_compute_statistics(batch, low, high) for batch in batches])

        def fit_model(mask: Array | slice) -> MahalanobisModel:
            return MahalanobisModel.fit(features[mask], ridge_variance=_RIDGE_VARIANCE)

        distances = cross_fit_distances(
            lambda fitted, measured: fit_model(fitted).compute_distances(features[measured]), groups
        )
        threshold = max(select_distance_threshold(distances, groups, max_rate), _MIN_THRESHOLD)
        rejection_rate = estimate_rejection_rate(distances, threshold)
        return cls(low, high, fit_model(slice(None)), threshold, rejection_rate)

    def compute_distances(self, images: Tensor, xp: Namespace = np) -> Tensor:
        """Return each image's squared distance, which is differentiable."""
        return self.model.compute_distances(
            _compute_statistics(images, self.low, self.high, xp), xp
        )

    def match_histogram(self, images: Array) -> Array:
        """Return `images` in [0, 1], with the training images' typical histogram and chroma."""
        statistics = np.maximum(np.square(self.model.means[0]) - 1e-4, 0)
        gray = images.mean(axis=3, keepdims=True)
        ranks = gray.reshape(len(gray), -1).argsort(axis=1).argsort(axis=1).reshape(gray.shape)
        bins = np.searchsorted(statistics[: _BIN_COUNT - 1].cumsum(), (ranks + 0.5) / gray[0].size)
        chroma = (images - gray) * statistics[_BIN_COUNT] / (np.abs(images - gray).mean() + 1e-9)
        return np.asarray(np.clip(bins / (_BIN_COUNT - 1) + chroma, 0, 1))

    def check_rows(self, inputs: GuardInputs, xp: Namespace = np) -> GuardResult:
        return GuardResult(self.compute_distances(inputs.encoded, xp) > self.threshold)

    def to_json(self) -> Json:
        return vars(self) | {"model": self.model.to_json()}

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return replace(cls(**record), model=MahalanobisModel.from_json(record["model"]))
