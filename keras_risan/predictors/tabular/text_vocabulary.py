"""TF-IDF features over a vocabulary of n-gram hashes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from keras_risan.predictors.tabular.member import Arrays, to_tensor
from keras_risan.predictors.tabular.text_ngrams import (
    NO_NGRAM,
    drop_repeats,
    hash_ngrams,
    to_code_points,
)
from keras_risan.selection.array_ops import cast_tensor
from keras_risan.utils.types import Array, Namespace, Tensor

FAMILY_SHARES = (0.3, 0.3, 0.4)  # Of a row's squared norm, in the order of `hash_ngrams`.
_SENTINEL = np.iinfo(np.int32).max
_IDF_RESOLUTION = 64  # Integer sums are exact, so the padding cannot change a row's norm.
_CHUNK_SLOTS = 2**14


class TextFeatures(NamedTuple):
    """A sparse matrix with a fixed number of entries per row, of which the unused are zero.

    Attributes:
        indices: Each entry's index in the vocabulary.
        values: Each entry's TF-IDF value.
        known_share: The share of each row's character n-gram weight that is in the vocabulary.
    """

    indices: Tensor
    values: Tensor
    known_share: Tensor


def count_characters(slots: Array) -> Array:
    return np.asarray(np.count_nonzero(slots > 0, axis=1))


def iterate_length_chunks(slots: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the indices and the trimmed code points of rows of similar length."""
    lengths = np.maximum(count_characters(slots), 1)
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        length = lengths[order[0]]
        indices, order = np.split(order, [max(_CHUNK_SLOTS // length, 1)])
        yield indices, to_code_points(slots[indices, :length])


@dataclass(frozen=True)
class Vocabulary:
    """The n-grams that occur in several training rows. It holds neither their text nor order.

    Attributes:
        hashes: For each family, the sorted hashes and then a sentinel for the unknown ones.
        squared_idf: The squared inverse document frequency of each, in integer units.
    """

    hashes: Array
    squared_idf: Array

    @classmethod
    def fit(cls, slots: Array, max_size: int) -> Self:
        """Return the most frequent n-grams of the rows `slots`, each from at least two rows."""
        families: list[list[Array]] = [[] for _ in FAMILY_SHARES]
        for _, code_points in iterate_length_chunks(slots):
            for parts, hashes in zip(families, hash_ngrams(code_points), strict=True):
                distinct = drop_repeats(hashes)
                parts.append(distinct[(distinct != NO_NGRAM) & (distinct != _SENTINEL)])
        counted = [np.unique(np.concatenate(parts), return_counts=True) for parts in families]
        descending = -np.sort(-np.concatenate([counts for _, counts in counted]))
        cutoff = descending[max_size] if len(descending) > max_size else 1
        kept = [(hashes[counts > cutoff], counts[counts > cutoff]) for hashes, counts in counted]
        all_hashes = np.concatenate([np.append(hashes, _SENTINEL) for hashes, _ in kept])
        all_counts = np.concatenate([np.append(counts, cutoff) for _, counts in kept])
        idf = 1 + np.log((len(slots) + 1) / (all_counts + 1))
        return cls(all_hashes.astype("int32"), (_IDF_RESOLUTION * idf**2).round().astype("int32"))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["hashes"], arrays["squared_idf"])

    def compute_features(
        self, code_points: Tensor, xp: Namespace = np, leave_one_out: bool = False
    ) -> TextFeatures:
        """Return binary TF-IDF features. Unknown n-grams count in the norm, and so lower the rest.

        Args:
            code_points: int32, of shape (rows, length).
            xp: `numpy` or `keras.ops`.
            leave_one_out: Whether the vocabulary was fitted to these rows. The rarest n-grams are
                then left out of `known_share`, since a row's own occurrence put them in.
        """
        ends = (np.flatnonzero(self.hashes == _SENTINEL) + 1).tolist()
        squared_idf = to_tensor(xp, self.squared_idf)
        all_indices, all_values = [], []
        families = zip(hash_ngrams(code_points, xp), FAMILY_SHARES, [0, *ends], ends, strict=False)
        for hashes, share, start, end in families:
            hashes, known_hashes = drop_repeats(hashes, xp), to_tensor(xp, self.hashes[start:end])
            positions = xp.searchsorted(known_hashes, xp.reshape(hashes, (-1,)))
            positions = cast_tensor(xp, xp.reshape(positions, xp.shape(hashes)), "int32")
            is_known = xp.take(known_hashes, positions, axis=0) == hashes
            indices = xp.where(is_known, positions + start, end - 1)
            weights = xp.where(hashes == NO_NGRAM, 0, xp.take(squared_idf, indices, axis=0))
            total = cast_tensor(
                xp, xp.maximum(xp.sum(weights, axis=1, keepdims=True), 1), "float32"
            )
            weights = xp.where(is_known, weights, 0)
            all_indices.append(indices)
            all_values.append(
                xp.sqrt(cast_tensor(xp, weights, "float32") / total) * math.sqrt(share)
            )
        # The loop ends on the character n-grams, the one family that suits every script.
        if leave_one_out:
            weights = xp.where(
                weights < int(self.squared_idf[start : end - 1].max(initial=0)), weights, 0
            )
        known_share = cast_tensor(xp, xp.sum(weights, axis=1), "float32") / total[:, 0]
        return TextFeatures(
            xp.concatenate(all_indices, axis=1), xp.concatenate(all_values, axis=1), known_share
        )

    def compute_sparse_matrix(self, slots: Array, leave_one_out: bool = False) -> tuple[Any, Array]:
        """Return `compute_features` of the rows `slots` as a CSR matrix, and `known_share`."""
        from scipy import sparse

        order, blocks = [], []
        known_share = np.empty(len(slots), "float32")
        for rows, code_points in iterate_length_chunks(slots):
            indices, values, known_share[rows] = self.compute_features(
                code_points, np, leave_one_out
            )
            is_used = values > 0
            offsets = np.append(0, is_used.sum(axis=1).cumsum()).astype("int32")
            shape = (len(rows), len(self.hashes))
            blocks.append(sparse.csr_array((values[is_used], indices[is_used], offsets), shape))
            order.append(rows)
        matrix = sparse.vstack(blocks, format="csr")
        blocks.clear()  # Reordering makes another copy.
        return matrix[np.argsort(np.concatenate(order))], known_share
