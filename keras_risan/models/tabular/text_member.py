"""The ensemble member on a frozen sentence encoder: ridge regression on random Fourier features."""

import math
from typing import Any

import numpy as np

from keras_risan.models.tabular.text_encoder import SentenceEncoder
from keras_risan.predictors.tabular.member import Arrays, Member, multiply_matrices, to_tensor
from keras_risan.predictors.tabular.text_linear import compute_logit_direction
from keras_risan.utils.types import Json, Namespace, Tensor


def compute_fourier_features(embeddings: Tensor, arrays: Arrays, xp: Namespace = np) -> Tensor:
    """Return features whose inner product approximates a Gaussian kernel on the unit sphere.

    Unlike an exact kernel machine, this stores no training embedding, which could be inverted.
    """
    centered = embeddings - to_tensor(xp, arrays["mean"])
    unit = centered / xp.sqrt(xp.sum(xp.square(centered), axis=1, keepdims=True) + 1e-12)
    angles = multiply_matrices(xp, unit, arrays["frequencies"])
    features = xp.concatenate([xp.cos(angles), xp.sin(angles)], axis=1)
    return features / math.sqrt(arrays["frequencies"].shape[1])


def compute_head_outputs(
    embeddings: Tensor, arrays: Arrays, xp: Namespace = np
) -> dict[str, Tensor]:
    features = compute_fourier_features(embeddings, arrays, xp)
    logits = multiply_matrices(xp, features, arrays["weights"])
    return {"logits": logits, "embedding": compute_logit_direction(logits, xp)}


class SentenceMember(Member):
    """`config` holds the column's "start" and "stop" slots; `arrays` the head and the "encoder"."""

    kind = "sentence_encoder"

    def __init__(
        self, config: Json, arrays: Arrays, encoder: SentenceEncoder | None = None
    ) -> None:
        super().__init__(config, arrays)
        self.encoder = encoder or SentenceEncoder.from_archive(arrays["encoder"])

    def get_tracked_layers(self) -> list[Any]:
        return [self.encoder]

    def compute_outputs(self, x: Tensor, xp: Namespace = np) -> dict[str, Tensor]:
        embed = self.encoder.embed_slots if xp is np else self.encoder.embed_tensor
        embeddings = embed(x[:, self.config["start"] : self.config["stop"]])
        return compute_head_outputs(embeddings, self.arrays, xp)
