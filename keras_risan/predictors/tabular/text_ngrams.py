"""Hashes of the word and character n-grams of a text column.

The functions are written once against `xp`. They use only int32 arithmetic, which wraps around
identically in NumPy, TensorFlow and JAX, and their output shapes depend only on the input's.
"""

import functools
import unicodedata

import numpy as np

from keras_risan.predictors.tabular.member import to_tensor
from keras_risan.selection.array_ops import cast_tensor
from keras_risan.utils.types import Array, Namespace, Tensor

MAX_CHARACTER_ORDER = 5
STEM_LENGTH = 5  # A word's stem is its first characters.
PAIR_WINDOW = 8  # The largest distance within a pair of stems, in words.
NO_NGRAM = -1  # Every hash is non-negative.
_MULTIPLIER = 16_777_619  # The 32-bit FNV prime.
_MIXER = 0x45D9F3B
_SPACE = 32
_SCAN_OFFSETS = (1, 2, 4, 8, 16)  # A word is identified by its last 32 characters.
_FOLDED_CODE_POINTS = 0x20000  # Higher planes hold ideographs, which have no case.


@functools.cache
def get_folding_table() -> Array:
    """Return the lowercase, unaccented form of each code point; negated unless it is in a word."""

    def fold_character(character: str) -> int:
        base = unicodedata.normalize("NFKC", character)
        decomposed = unicodedata.normalize("NFD", base)
        if all("\u0300" <= mark <= "\u036f" for mark in decomposed[1:]):
            base = decomposed[0]
        folded = base.casefold() if len(base.casefold()) == 1 else character
        return ord(folded) if unicodedata.category(folded)[0] in "LMN" else -ord(folded)

    return np.array([fold_character(chr(code)) for code in range(_FOLDED_CODE_POINTS)], np.int32)


def to_code_points(slots: Tensor, xp: Namespace = np) -> Tensor:
    """Return the slots of a text column as int32. A missing cell becomes an empty text."""
    return cast_tensor(xp, xp.where(xp.logical_and(slots > 0, slots < 0x110000), slots, 0), "int32")


def _shift_right(values: Tensor, offset: int, xp: Namespace) -> Tensor:
    return xp.pad(values, [[0, 0], [offset, 0]])[:, :-offset]


def _shift_left(values: Tensor, xp: Namespace) -> Tensor:
    return xp.pad(values, [[0, 0], [0, 1]])[:, 1:]


def _scan_recurrence(terms: Tensor, factors: Tensor, xp: Namespace) -> Tensor:
    """Return `h[i] = terms[i] + factors[i] * h[i - 1]` along each row, by a parallel scan."""
    for offset in _SCAN_OFFSETS:
        terms = terms + factors * _shift_right(terms, offset, xp)
        factors = factors * _shift_right(factors, offset, xp)
    return terms


def _mix_bits(hashes: Tensor, xp: Namespace) -> Tensor:
    hashes = xp.bitwise_xor(hashes, xp.right_shift(hashes, 15)) * _MIXER
    return xp.bitwise_xor(hashes, xp.right_shift(hashes, 15))  # This clears the sign bit.


def _compact_rows(values: Tensor, mask: Tensor, xp: Namespace) -> Tensor:
    """Return each row's `values` where `mask` holds, then `NO_NGRAM`. At most every second holds."""
    positions = xp.cumsum(xp.ones_like(values), axis=1)
    order = xp.argsort(xp.where(mask, positions, positions + 2**24), axis=1)
    compacted = xp.take_along_axis(xp.where(mask, values, NO_NGRAM), order, axis=1)
    return compacted[:, : (xp.shape(values)[1] + 1) // 2]


def _hash_words(folded: Tensor, xp: Namespace) -> tuple[Tensor, Tensor]:
    """Return the hashes of the word 1-2-grams, and of the unordered pairs of nearby stems."""
    in_word = xp.clip(folded, 0, 1)
    prefixes = _mix_bits(_scan_recurrence(folded * in_word, in_word * _MULTIPLIER, xp), xp)
    lengths = _scan_recurrence(in_word, in_word, xp)
    is_end = in_word > _shift_left(in_word, xp)
    is_stem_end = xp.where(lengths < STEM_LENGTH, is_end, lengths == STEM_LENGTH)

    words = _compact_rows(prefixes, is_end, xp)
    bigrams = _mix_bits(_shift_right(words, 1, xp) * _MULTIPLIER + words + 1, xp)
    stems = _compact_rows(prefixes, is_stem_end, xp)
    pairs = []
    for distance in range(1, PAIR_WINDOW + 1):
        others = _shift_right(stems + 1, distance, xp) - 1
        is_pair = xp.minimum(stems, others) != NO_NGRAM
        pairs.append(xp.where(is_pair, _mix_bits(stems + others, xp), NO_NGRAM))
    bigrams = xp.where(words == NO_NGRAM, NO_NGRAM, bigrams)
    return xp.concatenate([words, bigrams], axis=1), xp.concatenate(pairs, axis=1)


def _hash_characters(folded: Tensor, xp: Namespace) -> Tensor:
    # A space on each side marks the boundaries of the first and the last word. It also gives an
    # empty text n-grams of its own.
    characters = xp.pad(xp.abs(folded), [[0, 0], [0, 1]])
    characters = xp.pad(characters, [[0, 0], [1, 0]], constant_values=_SPACE)
    is_used = xp.maximum(characters, _shift_right(characters, 1, xp)) > 0
    characters = xp.where(characters > 0, characters, _SPACE)
    hashes, orders = xp.zeros_like(characters), []
    for _ in range(MAX_CHARACTER_ORDER):
        hashes = _mix_bits(_shift_right(hashes, 1, xp) * _MULTIPLIER + characters, xp)
        orders.append(xp.where(is_used, hashes, NO_NGRAM))
    return xp.concatenate(orders, axis=1)


def hash_ngrams(code_points: Tensor, xp: Namespace = np) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's word 1-2-grams, pairs of nearby stems, and character 1-5-grams.

    Args:
        code_points: int32, of shape (rows, length), padded on the right with zeros.
        xp: `numpy` or `keras.ops`.

    Returns:
        An int32 matrix of hashes for each family, with `NO_NGRAM` in the unused entries.
    """
    table = get_folding_table()
    folded = xp.take(to_tensor(xp, table), xp.minimum(code_points, len(table) - 1), axis=0)
    folded = xp.where(code_points < len(table), folded, code_points)
    return *_hash_words(folded, xp), _hash_characters(folded, xp)


def drop_repeats(hashes: Tensor, xp: Namespace = np) -> Tensor:
    """Return each row's hashes sorted, with `NO_NGRAM` in the entries that repeat another."""
    ordered = xp.sort(hashes, axis=1)
    return xp.where(ordered == _shift_right(ordered + 1, 1, xp) - 1, NO_NGRAM, ordered)
