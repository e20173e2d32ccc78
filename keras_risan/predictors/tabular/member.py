"""A frozen member of the stacked ensemble, and the registry of member kinds."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from keras_risan.predictors.tabular.blocks import map_row_blocks
from keras_risan.utils.errors import make_unknown_choice_error
from keras_risan.utils.types import Array, Json, Namespace, Tensor

Arrays = Mapping[str, Array]

# The stored `kind` of each member class, which is imported on first use.
MEMBERS = {
    "linear": "keras_risan.predictors.tabular.linear:LinearMember",
    "network": "keras_risan.predictors.tabular.network:NetworkMember",
    "sentence_encoder": "keras_risan.models.tabular.text_member:SentenceMember",
    "text_ngrams": "keras_risan.predictors.tabular.text_linear:NgramMember",
    "trees": "keras_risan.predictors.tabular.trees:TreeMember",
}


class Member(ABC):
    """A fitted model, whose whole state is `config` and `arrays`.

    Args:
        config: Strict JSON.
        arrays: Numeric or string arrays; no object arrays, since nothing is pickled.
    """

    kind: ClassVar[str]

    def __init__(self, config: Json, arrays: Arrays) -> None:
        self.config, self.arrays = config, arrays

    @abstractmethod
    def compute_outputs(self, x: Tensor, xp: Namespace = np) -> dict[str, Tensor]:
        """Return float32 "logits" of shape (rows, classes), and optionally an "embedding".

        Args:
            x: A float32 batch with every slot of the schema. It may hold NaN and infinity.
            xp: `numpy` or `keras.ops`. With NumPy, several threads may call this at once.
        """

    def compute_in_blocks(self, x: Array) -> dict[str, Array]:
        """Return `compute_outputs(x)` in NumPy, computed in parallel blocks of rows."""
        return map_row_blocks(self.compute_outputs, x)

    def get_tracked_layers(self) -> list[Any]:
        """Return the built Keras layers that `compute_outputs` calls, which export must track."""
        return []


def load_member(kind: str, config: Json, arrays: Arrays) -> Member:
    if kind not in MEMBERS:
        raise make_unknown_choice_error("ensemble member", kind, MEMBERS)
    member_class: type[Member] = pkgutil.resolve_name(MEMBERS[kind])
    return member_class(config, arrays)


def to_tensor(xp: Namespace, array: Array) -> Tensor:
    """Return `array` as a constant of `xp`, with no copy for NumPy."""
    return array if xp is np else xp.convert_to_tensor(array)


def multiply_matrices(xp: Namespace, rows: Tensor, kernel: Array) -> Tensor:
    """Return `rows @ kernel`, rounded alike for every row of a block of `map_row_blocks`."""
    # OpenBLAS's AVX2 kernel alternates between two orders of summation every six rows. In the
    # transposed product only the first and the last eight differ, and those are padding.
    return (kernel.mT @ rows.mT).mT if xp is np else xp.matmul(rows, to_tensor(xp, kernel))
