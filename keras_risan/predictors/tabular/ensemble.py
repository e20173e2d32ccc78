"""The stacked ensemble as a predictor, and its storage inside `model.keras`."""

import io
import json
import pkgutil
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from keras_risan.predictors.tabular.blocks import map_row_blocks
from keras_risan.predictors.tabular.heads import compute_heads
from keras_risan.predictors.tabular.member import Arrays, Member, load_member
from keras_risan.selection.scores import ScoreMetadata, Scores
from keras_risan.utils.files import report_damaged_file
from keras_risan.utils.types import Array, Json, Namespace, Tensor

type Outputs = dict[str, Tensor]

_HEAD_BLOCK_ROWS = 4096  # The heads are many cheap operations, whose call overhead would dominate.
ASSET_NAME = "ensemble.npz"
PREDICTOR_KIND = "stacked-ensemble"
# Resolved on first use, because it imports TensorFlow.
_EXPORT_FUNCTION_BUILDER = "keras_risan.models.tabular.graph:build_export_function"


def select_arrays(arrays: Arrays, prefix: str) -> dict[str, Array]:
    """Return the entries named `prefix/name`, under `name`."""
    prefix += "/"
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _concatenate_embeddings(xp: Namespace, outputs: Sequence[Outputs]) -> Outputs:
    embeddings = [member["embedding"] for member in outputs if "embedding" in member]
    return {"embedding": xp.concatenate(embeddings, axis=1)} if embeddings else {}


def combine_in_blocks(outputs: Sequence[Outputs], heads: Arrays) -> Outputs:
    """Return the heads and the embedding, given the NumPy outputs of each member."""
    results = map_row_blocks(
        lambda block: compute_heads(np, np.split(block, len(outputs), axis=1), heads),
        np.concatenate([member["logits"] for member in outputs], axis=1),
        _HEAD_BLOCK_ROWS,
    )
    return results | _concatenate_embeddings(np, outputs)


class StackedEnsemble:
    """Frozen members under RISAN's heads.

    Args:
        members: The members, in the order of the heads' weights.
        heads: The arrays of `compute_heads`.
        score_metadata: The classes, and the cost of each band.
    """

    def __init__(
        self, members: Sequence[Member], heads: Arrays, score_metadata: ScoreMetadata
    ) -> None:
        self.members, self.heads, self.score_metadata = members, heads, score_metadata

    def forward(self, x: Tensor, xp: Namespace = np) -> dict[str, Tensor]:
        """Return every output for one float32 batch, in `numpy` or `keras.ops`."""
        outputs = [member.compute_outputs(x, xp) for member in self.members]
        heads = compute_heads(xp, [member["logits"] for member in outputs], self.heads)
        return heads | _concatenate_embeddings(xp, outputs)

    def compute_outputs(self, x: Array) -> dict[str, Array]:
        """Return `forward(x)` in NumPy, computed in parallel blocks of rows."""
        outputs = [member.compute_in_blocks(x) for member in self.members]
        return combine_in_blocks(outputs, self.heads)

    def compute_scores(self, x: Array) -> Scores:
        return Scores.from_outputs(self.compute_outputs(x))

    def get_export_function(self) -> tuple[Callable[[Tensor], Scores], list[Any]]:
        function, layers = pkgutil.resolve_name(_EXPORT_FUNCTION_BUILDER)(self)
        return function, layers

    def get_numpy_predictor(self) -> Self | None:
        return None if any(member.get_tracked_layers() for member in self.members) else self

    def to_json(self) -> Json:
        weights = self.heads["f_weights"].tolist()
        members = [
            {"kind": member.kind, "weight": weight}
            for member, weight in zip(self.members, weights, strict=True)
        ]
        return {"kind": PREDICTOR_KIND, "members": members}

    def write(self, file: IO[bytes] | Path) -> None:
        """Write an `.npz` archive, which holds no pickle."""
        record = {
            "metadata": self.score_metadata.to_json(),
            "members": [{"kind": member.kind, "config": member.config} for member in self.members],
        }
        parts = {"heads": self.heads} | {str(i): m.arrays for i, m in enumerate(self.members)}
        arrays = {f"{part}/{name}": parts[part][name] for part in parts for name in parts[part]}
        arrays["record"] = np.frombuffer(json.dumps(record).encode(), "uint8")
        np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def read(cls, file: IO[bytes] | Path) -> Self:
        with np.load(file, allow_pickle=False) as arrays:
            record = json.loads(arrays["record"].tobytes())
            members = [
                load_member(member["kind"], member["config"], select_arrays(arrays, str(index)))
                for index, member in enumerate(record["members"])
            ]
            metadata = ScoreMetadata.from_json(record["metadata"])
            return cls(members, select_arrays(arrays, "heads"), metadata)


def load_stacked_ensemble(model_path: Path, record: Json) -> StackedEnsemble:
    """Load the ensemble from a `.keras` archive, without importing Keras."""
    with report_damaged_file(model_path), zipfile.ZipFile(model_path) as archive:
        return StackedEnsemble.read(io.BytesIO(archive.read(f"assets/{ASSET_NAME}")))
