"""The default ensemble member for a text column: a linear model on TF-IDF n-gram features."""

from functools import cached_property

import numpy as np

from keras_risan.predictors.tabular.member import Member, to_tensor
from keras_risan.predictors.tabular.text_ngrams import to_code_points
from keras_risan.predictors.tabular.text_vocabulary import Vocabulary
from keras_risan.selection.array_ops import cast_tensor
from keras_risan.utils.types import Array, Namespace, Tensor

_NOVELTY_WEIGHT = 0.3


def compute_logit_direction(logits: Tensor, xp: Namespace = np) -> Tensor:
    """Return the centered logits at unit length.

    Each class has a typical pattern of runner-up classes, which a message on another topic lacks.
    """
    centered = logits - xp.mean(logits, axis=1, keepdims=True)
    return centered / xp.sqrt(xp.sum(xp.square(centered), axis=1, keepdims=True) + 1e-6)


def build_outputs(logits: Tensor, known_share: Tensor, xp: Namespace = np) -> dict[str, Tensor]:
    """Return the logits and the guard's embedding, whose last feature detects unknown wording."""
    novelty = -_NOVELTY_WEIGHT * xp.log(known_share[:, None] + 0.02)
    embedding = xp.concatenate([compute_logit_direction(logits, xp), novelty], axis=1)
    return {"logits": logits, "embedding": embedding}


class NgramMember(Member):
    """`config` holds the column's "start" and "stop" slots; `arrays` a `Vocabulary` and "weights"."""

    kind = "text_ngrams"

    @cached_property
    def weights(self) -> Array:
        return self.arrays["weights"].astype("float32")

    def compute_outputs(self, x: Tensor, xp: Namespace = np) -> dict[str, Tensor]:
        slots = x[:, self.config["start"] : self.config["stop"]]
        vocabulary = Vocabulary.from_arrays(self.arrays)
        if xp is np:
            matrix, known_share = vocabulary.compute_sparse_matrix(slots)
            return build_outputs(matrix @ self.weights, known_share)

        weights = to_tensor(xp, self.arrays["weights"])

        def compute_row(code_points: Tensor) -> Tensor:
            length = xp.maximum(xp.count_nonzero(code_points), 1)
            features = vocabulary.compute_features(code_points[None, :length], xp)
            row_weights = cast_tensor(xp, xp.take(weights, features.indices[0], axis=0), "float32")
            return xp.append(xp.matmul(features.values, row_weights)[0], features.known_share)

        # One row at a time, so that memory does not grow with the size of a request.
        outputs = xp.map(compute_row, to_code_points(slots, xp))
        outputs = xp.reshape(outputs, (-1, self.arrays["weights"].shape[1] + 1))
        return build_outputs(outputs[:, :-1], outputs[:, -1], xp)
