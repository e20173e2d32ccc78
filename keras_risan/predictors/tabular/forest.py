"""Evaluate decision trees on 32 rows at a time, with one bit per row.

A bit set holds the rows that pass a split. ANDing those down a tree gives the rows of each leaf, and
ORing the leaves gives each binary digit of every row's leaf index.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_risan.predictors.tabular.features import take_rows
from keras_risan.predictors.tabular.member import Arrays, to_tensor
from keras_risan.selection.array_ops import cast_tensor, make_constant
from keras_risan.utils.types import Array, Namespace, Tensor

MAX_LEAVES = 31  # The bits of a positive int32.
TREE_ARRAYS = (
    "split_features",
    "thresholds",
    "left_leaves",
    "right_leaves",
    "leaf_values",
    "classes",
)
_BLOCK_TREES = 256
_WORD_BITS = 32
_LOWEST_BIT_OF_EACH_BYTE = 0x01010101


class _Level(NamedTuple):
    """The nodes at one depth. Their children are numbered left ones first."""

    parents: Array  # The index of each node among the children of the level above.
    bins: Array  # A row goes left if its bin is at most this one.


def _sum_segments(xp: Namespace, values: Tensor, indices: Tensor, count: Tensor) -> Tensor:
    if xp is not np:
        return xp.segment_sum(values, indices, count)
    sums = np.zeros(count, values.dtype)
    np.add.at(sums, indices, values)
    return sums


def _merge_bit_sets(bit_sets: Tensor) -> Tensor:
    """Return the OR over the first axis, whose size is a power of two."""
    while half := bit_sets.shape[0] // 2:
        bit_sets = bit_sets[:half] | bit_sets[half:]
    return bit_sets[0]


def _compute_leaf_indices(xp: Namespace, leaves: Tensor) -> Tensor:
    """Return each row's leaf, as (rows, trees), from the bit sets (leaves, trees, words)."""
    # Each byte of `packed` collects the digits of one row, so that an operation serves four rows.
    packed, shifts = 0, make_constant(xp, np.arange(8)[:, None], "int32")
    while half := leaves.shape[0] // 2:
        digits = xp.reshape(xp.transpose(_merge_bit_sets(leaves[half:])), (1, -1))
        digits = xp.right_shift(digits, shifts)
        digits &= _LOWEST_BIT_OF_EACH_BYTE
        digits *= half
        packed, leaves = packed + digits, leaves[:half] | leaves[half:]
    indices = xp.right_shift(xp.reshape(packed, (1, -1)), shifts[:4] * 8)
    indices &= 0xFF
    return xp.reshape(indices, (-1, leaves.shape[1]))


@dataclass(frozen=True)
class _TreeBlock:
    """As many trees of one output as fit the cache."""

    root_bins: Array
    levels: list[_Level]
    leaf_sources: Array  # (leaves, trees): the index of each leaf among the children of all levels.
    leaf_values: Array  # (trees * MAX_LEAVES,)

    def compute_sums(self, xp: Namespace, passing: Tensor) -> Tensor:
        """Return the summed leaf values, given the bit sets of the rows up to each bin."""
        left = take_rows(xp, passing, to_tensor(xp, self.root_bins))
        children = [xp.concatenate([left, left ^ -1])]
        for level in self.levels:
            arriving = take_rows(xp, children[-1], to_tensor(xp, level.parents))
            left = take_rows(xp, passing, to_tensor(xp, level.bins))
            left &= arriving
            children.append(xp.concatenate([left, arriving ^ left]))
        sources = xp.concatenate([xp.zeros_like(left[:1]), *children])  # Absent leaves are empty.
        indices = _compute_leaf_indices(
            xp, take_rows(xp, sources, to_tensor(xp, self.leaf_sources))
        )
        indices += to_tensor(xp, np.arange(0, len(self.leaf_values), MAX_LEAVES, dtype="int32"))
        return xp.sum(take_rows(xp, to_tensor(xp, self.leaf_values), indices), axis=1)


def _build_block(arrays: Arrays, split_bins: Array) -> _TreeBlock:
    """Order the nodes by depth. A node is identified by the mask of the leaves below it."""
    sides = np.stack([arrays["left_leaves"], arrays["right_leaves"]])
    subtrees = sides[0] | sides[1]
    leaf_count = 1 << (int(subtrees.max()).bit_length() - 1).bit_length()
    leaf_sources = np.zeros((leaf_count, len(subtrees)), "int32")
    trees, nodes = np.arange(len(subtrees)), np.zeros(len(subtrees), int)
    levels, offset = [], 1
    while len(trees):
        masks, trees = sides[:, trees, nodes].ravel(), np.tile(trees, 2)
        is_leaf = masks & (masks - 1) == 0
        leaves = np.log2(masks[is_leaf]).round().astype(int)
        leaf_sources[leaves, trees[is_leaf]] = offset + np.flatnonzero(is_leaf)
        parents, offset = np.flatnonzero(~is_leaf), offset + len(masks)
        trees = trees[parents]
        nodes = (subtrees[trees] == masks[parents, None]).argmax(axis=1)
        levels.append(_Level(parents.astype("int32"), split_bins[trees, nodes]))
    return _TreeBlock(split_bins[:, 0], levels[:-1], leaf_sources, arrays["leaf_values"].ravel())


class Forest:
    """A sum of regression trees, each of which adds to one output.

    Args:
        arrays: `TREE_ARRAYS`, each with a row per tree. A row goes left at a node if its
            `split_features` is at most `thresholds`. `left_leaves` and `right_leaves` are the bit
            masks of the node's subtrees, and 0 for padding. `classes` is the tree's output.
        output_count: The number of outputs.
    """

    def __init__(self, arrays: Arrays, output_count: int) -> None:
        is_split = arrays["left_leaves"] != 0
        self._features, features = np.unique(
            arrays["split_features"][is_split], return_inverse=True
        )
        values, value_ranks = np.unique(arrays["thresholds"][is_split], return_inverse=True)
        keys, key_indices = np.unique(features * len(values) + value_ranks, return_inverse=True)
        key_features, key_values = np.divmod(keys, len(values))
        starts = np.searchsorted(key_features, np.arange(len(self._features) + 1))
        ranks = np.arange(len(keys)) - starts[key_features]

        # For the binary search, each feature's thresholds are padded to `_stride`.
        self._stride = 1 << int(ranks.max() + 1).bit_length()
        self._edges = np.full(len(self._features) * self._stride, np.inf, "float32")
        self._edges[key_features * self._stride + ranks] = values[key_values]
        # Each feature has a bin up to each threshold, and one above the last.
        feature_indices = np.arange(len(self._features), dtype="int32")
        self._bin_features = np.repeat(feature_indices, np.diff(starts) + 1)
        self._first_bins = (starts[:-1] + feature_indices).astype("int32")
        split_bins = np.zeros(is_split.shape, "int32")
        split_bins[is_split] = key_indices + features

        self._blocks: list[list[_TreeBlock]] = [[] for _ in range(output_count)]
        for output in np.unique(arrays["classes"][is_split[:, 0]]):
            trees = np.flatnonzero(is_split[:, 0] & (arrays["classes"] == output))
            for block in np.array_split(trees, math.ceil(len(trees) / _BLOCK_TREES)):
                block_arrays = {name: arrays[name][block] for name in TREE_ARRAYS}
                self._blocks[output].append(_build_block(block_arrays, split_bins[block]))

    def _find_bins(self, xp: Namespace, x: Tensor) -> Tensor:
        """Return bins of shape (features, rows), by a binary search on all features at once."""
        values = take_rows(xp, xp.transpose(x), to_tensor(xp, self._features))
        edges = to_tensor(xp, self._edges)
        starts = np.arange(0, len(self._edges), self._stride, dtype="int32")
        indices, step = to_tensor(xp, starts[:, None]), self._stride
        while step := step // 2:
            is_above = values > take_rows(xp, edges[step - 1 :], indices)
            indices = indices + cast_tensor(xp, is_above, "int32") * step
        return indices + to_tensor(xp, (self._first_bins - starts)[:, None])

    def _find_passing_rows(self, xp: Namespace, x: Tensor) -> Tensor:
        """Return, as (bins, words), the rows in each bin or a lower one of the same feature.

        Row `bit * words + word` of `x` is that bit of that word.
        """
        word_count, bin_count = xp.shape(x)[0] // _WORD_BITS, len(self._bin_features)
        bins = xp.reshape(self._find_bins(xp, x), (len(self._features), _WORD_BITS, -1))
        indices = bins + xp.arange(word_count, dtype="int32") * bin_count
        bits = to_tensor(xp, np.int32(1) << np.arange(_WORD_BITS, dtype="int32")[:, None])
        bits = xp.reshape(xp.zeros_like(indices) + bits, (-1,))
        rows = _sum_segments(xp, bits, xp.reshape(indices, (-1,)), word_count * bin_count)
        rows = xp.cumsum(xp.reshape(rows, (-1, bin_count)), axis=1, dtype="int32")
        # Each earlier feature has added every bit, which is -1.
        rows = xp.transpose(rows + to_tensor(xp, self._bin_features))
        return np.ascontiguousarray(rows) if xp is np else rows

    def compute_sums(self, xp: Namespace, x: Tensor) -> Tensor:
        """Return the outputs, of shape (rows, outputs), for features `x` without NaN."""
        row_count = xp.shape(x)[0]
        x = xp.pad(x, [[0, -row_count % _WORD_BITS], [0, 0]])
        passing, zeros = self._find_passing_rows(xp, x), xp.zeros_like(x[:, 0])
        sums = [
            sum((block.compute_sums(xp, passing) for block in blocks), zeros)
            for blocks in self._blocks
        ]
        return xp.stack(sums, axis=1)[:row_count]
