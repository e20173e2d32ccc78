"""Weighted sums and ratios of numeric columns, on which a tree can split obliquely.

Every operation is exact or correctly rounded, so a tree takes the same branch in every runtime.
"""

from keras_risan.predictors.tabular.features import take_columns
from keras_risan.predictors.tabular.member import Arrays, multiply_matrices, to_tensor
from keras_risan.utils.types import Namespace, Tensor

# With these bounds every partial sum is an integer below 2**24, which float32 holds exactly.
MAX_LEVEL, MAX_WEIGHT, MAX_ADDENDS = 2_048, 127, 64


def quantize_numbers(xp: Namespace, numbers: Tensor, arrays: Arrays) -> Tensor:
    """Return the columns `arrays["addend_indices"]`, standardized and rounded to integer levels."""
    centered = take_columns(xp, numbers, arrays["addend_indices"]) - to_tensor(
        xp, arrays["centers"]
    )
    levels = centered * to_tensor(xp, arrays["level_scales"])
    return xp.floor(xp.clip(levels, -MAX_LEVEL, MAX_LEVEL))


def compute_ratios(xp: Namespace, numbers: Tensor, arrays: Arrays) -> Tensor:
    numerators = take_columns(xp, numbers, arrays["numerator_indices"])
    denominators = take_columns(xp, numbers, arrays["denominator_indices"])
    return numerators / xp.maximum(denominators, to_tensor(xp, arrays["min_denominators"]))


def compute_combinations(xp: Namespace, numbers: Tensor, arrays: Arrays) -> list[Tensor]:
    """Return the sums and then the ratios of the imputed `numbers`, omitting either if it is empty."""
    parts = []
    if len(arrays.get("addend_indices", ())):
        levels = quantize_numbers(xp, numbers, arrays)
        parts.append(multiply_matrices(xp, levels, arrays["sum_weights"]))
    if len(arrays.get("numerator_indices", ())):
        parts.append(compute_ratios(xp, numbers, arrays))
    return parts
