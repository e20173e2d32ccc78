"""The protocols that a source of scores implements."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from keras_risan.selection.scores import ScoreMetadata, Scores
from keras_risan.utils.types import Array, Json, Tensor


@runtime_checkable
class Predictor(Protocol):
    """Maps encoded inputs to scores: a Keras model, an ensemble, or another model's outputs."""

    @property
    def score_metadata(self) -> ScoreMetadata:
        """The classes, and how calibration may rank the scores."""

    def compute_scores(self, x: Array) -> Scores:
        """Return the NumPy scores of a batch, without guard results."""

    def to_json(self) -> Json:
        """Return the record that restores the predictor. Its "kind" names the registry entry."""


@runtime_checkable
class Exportable(Protocol):
    """A predictor that can be traced into a SavedModel."""

    def get_export_function(self) -> tuple[Callable[[Tensor], Scores], list[Any]]:
        """Return the function from a batch to scores, and the Keras layers that it uses."""


@runtime_checkable
class Parallelizable(Protocol):
    """A predictor that worker processes may be able to run."""

    def get_numpy_predictor(self) -> Predictor | None:
        """Return an equivalent predictor that is picklable and needs no Keras, if there is one."""
