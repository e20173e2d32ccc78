"""The predictor for scores that another model has computed."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_risan.inputs.schema import InputSchema
from keras_risan.selection.scores import ScoreMetadata, Scores
from keras_risan.utils.types import Array, Json, Namespace, Tensor

SCORES_KIND = "scores"


@dataclass(frozen=True)
class ScoresPredictor:
    """Passes on the logits that a scores schema encodes. Nothing in it is fitted."""

    schema: InputSchema
    classes: Sequence[Any]

    @property
    def score_metadata(self) -> ScoreMetadata:
        return ScoreMetadata(list(self.classes), "softmax")

    def compute_scores(self, x: Array, xp: Namespace = np) -> Scores:
        logits = self.schema.get_logits(x, xp)
        return Scores(logits, xp.ones_like(logits[:, :1]))

    def get_export_function(self) -> tuple[Callable[[Tensor], Scores], list[Any]]:
        operations = importlib.import_module("keras.ops")  # The exporter has loaded it already.
        return lambda x: self.compute_scores(x, operations), []

    def to_json(self) -> Json:
        return {"kind": SCORES_KIND, "schema": self.schema.to_json(), "classes": list(self.classes)}


def load_scores_predictor(model_path: Path, record: Json) -> ScoresPredictor:
    return ScoresPredictor(InputSchema.from_json(record["schema"]), record["classes"])
