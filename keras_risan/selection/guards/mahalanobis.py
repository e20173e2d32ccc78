"""A low-rank Gaussian model of training features, and the threshold on its distances."""

import base64
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from keras_risan.selection.array_ops import make_constant
from keras_risan.utils.types import Array, Json, Namespace, Tensor

_MAX_RANK = 256
_MIN_SHRINKAGE = 0.01  # Bounds the condition number, for float32.
_MIN_CLASS_ROWS = 5  # The mean of fewer rows would come close to storing one.
_FOLD_COUNT = 10
_THRESHOLD_CONFIDENCE = 0.9


def _encode_matrix(matrix: Array) -> Json:
    data = base64.b64encode(matrix.astype("<f4").tobytes()).decode("ascii")
    return {"shape": list(matrix.shape), "float32_base64": data}


def _decode_matrix(record: Json) -> Array:
    return np.frombuffer(base64.b64decode(record["float32_base64"]), "<f4").reshape(record["shape"])


def _decompose_covariance(residuals: Array, ridge_variance: float) -> tuple[Array, float]:
    """Return `basis` and `variance` of `MahalanobisModel`, with Ledoit-Wolf shrinkage."""
    row_count, width = residuals.shape
    is_wide = width > row_count
    # Both Gram matrices have the same nonzero eigenvalues, so decompose the smaller one.
    gram = (residuals @ residuals.T if is_wide else residuals.T @ residuals) / row_count
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues, eigenvectors = np.maximum(eigenvalues[::-1], 0), eigenvectors[:, ::-1]
    mean_variance = max(eigenvalues.sum() / width, 1e-12)
    squared_norm = np.square(eigenvalues).sum()
    noise = (np.mean(np.square(residuals).sum(axis=1) ** 2) - squared_norm) / row_count
    dispersion = max(squared_norm - width * mean_variance**2, 1e-30)
    shrinkage = float(np.clip(noise / dispersion, _MIN_SHRINKAGE, 1))

    # A rank well below the row count cannot reproduce a row.
    rank = min(_MAX_RANK, width - 1, row_count // 2)
    floor = shrinkage * mean_variance + ridge_variance
    variances = (1 - shrinkage) * eigenvalues[:rank] + floor
    remainder = eigenvalues[rank:].sum() / (width - rank)
    variance = float((1 - shrinkage) * remainder + floor)
    directions = eigenvectors[:, :rank]
    if is_wide:
        directions = residuals.T @ directions
        directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-30)
    return directions * np.sqrt(np.maximum(1 - variance / variances, 0)), variance


@dataclass(frozen=True, eq=False)
class MahalanobisModel:
    """Class means with the shared precision matrix `(I - basis @ basis.T) / variance`.

    Attributes:
        means: (classes, features).
        basis: (features, rank), the scaled principal directions of the within-class covariance.
        variance: The variance in every direction orthogonal to `basis`.
    """

    means: Array
    basis: Array
    variance: float

    @classmethod
    def fit(cls, features: Array, y: Array | None = None, ridge_variance: float = 0.0) -> Self:
        """Return the model of `features`, with a mean per class of `y`, or one mean.

        `ridge_variance` is added to the variance in every direction.
        """
        features = np.asarray(features, float)
        labels = np.zeros(len(features), int) if y is None else y
        _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        # Rare classes share the overall mean.
        is_rare = counts[labels] < _MIN_CLASS_ROWS
        codes, labels = np.unique(np.where(is_rare, -1, labels), return_inverse=True)
        means = np.stack(
            [
                (features if code < 0 else features[labels == index]).mean(axis=0)
                for index, code in enumerate(codes)
            ]
        )
        basis, variance = _decompose_covariance(features - means[labels], ridge_variance)
        return cls(means.astype("float32"), basis.astype("float32"), variance)

    def build_precision_operator(self, xp: Namespace = np) -> Callable[[Tensor], Tensor]:
        """Return the function that multiplies row vectors by the precision matrix."""
        basis = make_constant(xp, self.basis)
        return lambda vectors: (
            (vectors - xp.matmul(xp.matmul(vectors, basis), xp.transpose(basis))) / self.variance
        )

    def compute_distances(self, features: Tensor, xp: Namespace = np) -> Tensor:
        """Return each row's squared Mahalanobis distance to the nearest class mean."""
        center = self.means.mean(axis=0)
        offsets = self.means - center
        offset_norms = (offsets * self.build_precision_operator()(offsets)).sum(axis=1)
        centered = features - make_constant(xp, center)
        gradients = self.build_precision_operator(xp)(centered)
        cross_terms = xp.matmul(gradients, make_constant(xp, offsets.T))
        nearest = xp.min(make_constant(xp, offset_norms) - 2 * cross_terms, axis=1)
        return xp.sum(centered * gradients, axis=1) + nearest

    def to_json(self) -> Json:
        matrices = {"means": _encode_matrix(self.means), "basis": _encode_matrix(self.basis)}
        return matrices | {"variance": self.variance}

    @classmethod
    def from_json(cls, record: Json) -> Self:
        means, basis = _decode_matrix(record["means"]), _decode_matrix(record["basis"])
        return cls(means, basis, record["variance"])


def cross_fit_distances(fit_and_measure: Callable[[Array, Array], Array], groups: Array) -> Array:
    """Return out-of-fold distances. `fit_and_measure` takes the training and held-out masks."""
    _, inverse = np.unique(groups, return_inverse=True)
    folds = np.random.default_rng(0).permutation(inverse.max() + 1)[inverse] % _FOLD_COUNT
    distances = np.empty(len(groups))
    for fold in np.unique(folds):
        distances[folds == fold] = fit_and_measure(folds != fold, folds == fold)
    return distances


def select_distance_threshold(distances: Array, groups: Array, max_rate: float) -> float:
    """Return a threshold that at most `max_rate` of new rows exceed, with 90% confidence.

    It is a nonparametric tolerance bound, with the number of groups as the sample size. With too
    few groups for one, an exponential tail is extrapolated beyond the largest distance.
    """
    from scipy.special import bdtr

    descending = np.sort(distances)[::-1]
    group_count = len(np.unique(groups))
    counts = np.arange(math.ceil(group_count * max_rate))
    rank = int((bdtr(counts, group_count, max_rate) <= 1 - _THRESHOLD_CONFIDENCE).sum())
    if rank:
        return float(descending[(rank - 1) * len(distances) // group_count])
    tail_count = min(max(3, len(distances) // 10), len(distances) - 1)
    tail_scale = descending[:tail_count].mean() - descending[tail_count]
    required_count = math.log1p(-_THRESHOLD_CONFIDENCE) / math.log1p(-max_rate)
    # The factor allows for the error of `tail_scale`.
    return float(descending[0] + 1.5 * tail_scale * math.log(max(required_count / group_count, 1)))


def estimate_rejection_rate(distances: Array, threshold: float) -> float:
    """Return the share of new rows above `threshold`, with Jeffreys' prior, so it is never 0."""
    return float(((distances > threshold).sum() + 0.5) / (len(distances) + 1))
