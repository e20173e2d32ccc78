"""The member that averages one gradient-boosted forest per fold."""

import numpy as np

from keras_risan.predictors.tabular.blocks import map_row_blocks
from keras_risan.predictors.tabular.combinations import compute_combinations
from keras_risan.predictors.tabular.features import (
    compute_basic_features,
    find_category_indices,
    take_columns,
    take_rows,
)
from keras_risan.predictors.tabular.forest import Forest
from keras_risan.predictors.tabular.member import Arrays, Member, to_tensor
from keras_risan.utils.types import Array, Json, Namespace, Tensor

_BLOCK_ROWS = 2048


def compute_tree_features(xp: Namespace, x: Tensor, arrays: Arrays) -> Tensor:
    """Return the features that do not depend on labels: numbers and category codes."""
    numbers, *derived = compute_basic_features(xp, x, arrays)
    codes = take_columns(xp, x, arrays["category_slots"])
    # Codes are in order of falling frequency, so a missing or unseen category is the rarest.
    codes = xp.where(xp.logical_and(codes >= 0, codes < 2.0**24), codes, 2.0**24)
    return xp.concatenate([numbers, codes, *derived], axis=1)


class TreeMember(Member):
    """Trees on `compute_tree_features`, each term's `category_statistics`, and the combinations."""

    kind = "trees"

    def __init__(self, config: Json, arrays: Arrays) -> None:
        super().__init__(config, arrays)
        has_splits = arrays["left_leaves"].any()
        self._forest = Forest(arrays, len(arrays["bias"])) if has_splits else None

    def compute_in_blocks(self, x: Array) -> dict[str, Array]:
        # Its only matrix product is exact.
        return map_row_blocks(self.compute_outputs, x, _BLOCK_ROWS, is_padded=False)

    def compute_outputs(self, x: Tensor, xp: Namespace = np) -> dict[str, Tensor]:
        features = compute_tree_features(xp, x, self.arrays)
        logits = xp.zeros_like(features[:, :1]) + to_tensor(xp, self.arrays["bias"])
        if self._forest is None:
            return {"logits": logits}
        parts = [features]
        if term_count := len(self.arrays["term_offsets"]):
            table = self.arrays["category_statistics"]
            indices = find_category_indices(xp, x, self.arrays)
            statistics = take_rows(xp, to_tensor(xp, table), indices)
            parts.append(xp.reshape(statistics, (-1, term_count * table.shape[1])))
        parts += compute_combinations(
            xp, features, self.arrays
        )  # The numbers are the first features.
        return {"logits": logits + self._forest.compute_sums(xp, xp.concatenate(parts, axis=1))}
