"""The Keras model around a `StackedEnsemble`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, Self

import keras
from keras import ops

from keras_risan.backend.registration import register_serializable
from keras_risan.inputs.schema import InputSchema
from keras_risan.models.network import Heads, Shape, compute_weighted_mean
from keras_risan.models.risan import RISAN
from keras_risan.predictors.tabular.ensemble import ASSET_NAME, StackedEnsemble
from keras_risan.selection.scores import Scores
from keras_risan.utils.batching import compute_batch_size
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array, Json, Tensor

_BATCH_VALUES = 2**22


@register_serializable
class StackedRISAN(RISAN):
    """RISAN's heads on a frozen, stacked ensemble. `kr.train` creates it for tables.

    The ensemble is an asset of the `.keras` archive, where `load_stacked_ensemble` reads it without
    Keras. `predict` runs it in NumPy, and calling the model runs it in `keras.ops`.
    """

    ensemble: StackedEnsemble

    @classmethod
    def from_ensemble(cls, ensemble: StackedEnsemble, schema: InputSchema) -> Self:
        metadata = ensemble.score_metadata
        model = cls(keras.layers.Identity(), list(metadata.band_costs), classes=metadata.classes)
        model.ensemble = ensemble
        model.set_schema(schema)
        model.build((None, *schema.shape))
        return model

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        """Create nothing: the heads are part of the ensemble."""

    def call(self, x: Tensor, training: bool = False) -> Heads:
        return self.ensemble.forward(ops.cast(x, "float32"), ops)

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        return compute_weighted_mean(self.compute_double_sigmoid_loss(y, heads), weights)

    def _iterate_outputs(
        self, x: Array, batch_size: int | None = None
    ) -> Iterator[tuple[Array, dict[str, Array]]]:
        batch_size = batch_size or compute_batch_size([max(x.shape[1], self.width)], _BATCH_VALUES)
        for start in range(0, len(x), batch_size):  # No batch for no rows, which callers reject.
            batch = x[start : start + batch_size]
            yield batch, self.ensemble.compute_outputs(batch)

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise a `RisanError`, since trees cannot be trained by gradient descent."""
        raise RisanError(
            "A stacked ensemble cannot be trained further. Run `kr.train` on all the rows, or train "
            "a Keras network instead with `overrides={'stacking': False}`."
        )

    def get_export_function(self) -> tuple[Callable[[Tensor], Scores], list[keras.Layer]]:
        return self.ensemble.get_export_function()

    def get_numpy_predictor(self) -> StackedEnsemble | None:
        return self.ensemble.get_numpy_predictor()

    def to_json(self) -> Json:
        return self.ensemble.to_json()

    def save_assets(self, dir_path: str) -> None:
        self.ensemble.write(Path(dir_path, ASSET_NAME))

    def load_assets(self, dir_path: str) -> None:
        self.ensemble = StackedEnsemble.read(Path(dir_path, ASSET_NAME))
