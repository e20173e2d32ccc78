"""The column type of another model's probabilities or logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from keras_risan.inputs.table.cells import to_text
from keras_risan.inputs.table.column import Column, FormatEvidence
from keras_risan.inputs.table.number_parsing import find_signs, parse_numbers
from keras_risan.utils.types import Array, Namespace, Tensor

type ScoreFormat = Literal["probability", "binary_probability", "logit"]

PROBABILITY_TOLERANCE = 1e-4
_MIN_PROBABILITY = 1e-15
_MIN_LOGIT = -1e4
_NEGATIVE_INFINITY_PATTERN = "^-[Ii]nf(inity)?$"


def _convert_to_logits(xp: Namespace, values: Tensor, score_format: str) -> Tensor:
    """Convert in float64, since float32 would merge the probabilities near 1."""
    if score_format == "logit":
        return xp.where(values < _MIN_LOGIT, np.float64(_MIN_LOGIT), values)  # A log of zero.
    logits = xp.log(xp.maximum(values, _MIN_PROBABILITY))
    if score_format == "binary_probability":
        logits -= xp.log(xp.maximum(1 - values, _MIN_PROBABILITY))
    is_valid = xp.abs(values - 0.5) <= 0.5 + PROBABILITY_TOLERANCE
    return xp.where(is_valid, logits, xp.abs(values) * np.inf)  # NaN stays NaN.


@dataclass(frozen=True)
class ScoreColumn(Column):
    """The score of one class, encoded as a logit.

    Attributes:
        class_index: The index of the class.
        score_format: "binary_probability" is the only column of a two-class model.
    """

    class_index: int = 0
    score_format: ScoreFormat = "probability"

    kind = "score"
    title = "Scores"
    serving_dtype = "float64"

    def encode(self, cells: pd.Series) -> Array:
        return self.encode_with_evidence(cells)[0]

    def encode_with_evidence(self, cells: pd.Series) -> tuple[Array, FormatEvidence | None]:
        values = parse_scores(cells)
        with np.errstate(invalid="ignore"):
            logits = np.asarray(_convert_to_logits(np, values, self.score_format))
        # In a file of logits or percentages, the few values within [0, 1] are no probabilities.
        valid_count = int(np.isfinite(logits).sum())
        return logits, FormatEvidence(
            "probabilities from 0 to 1",
            "Write probabilities, as 0.85 or 85%.",
            valid_count,
            int(np.isfinite(values).sum()) - valid_count,
            valid_count,
        )

    @classmethod
    def encode_tensors(cls, ops: Namespace, columns: Sequence[Self], cells: Tensor) -> Tensor:
        if cells.dtype == "string":
            cells = ops.tf.strings.regex_replace(cells, _NEGATIVE_INFINITY_PATTERN, str(_MIN_LOGIT))
        values = ops.parse_numbers(cells, [()] * len(columns))
        return _convert_to_logits(ops.xp, values, columns[0].score_format)

    def format_value(self, slots: Any) -> str:
        logit = float(np.ravel(slots)[0])
        if not np.isfinite(logit):
            return "missing" if np.isnan(logit) else "unparsable"
        if self.score_format == "logit":
            return f"{logit:.4g}"
        is_binary = self.score_format == "binary_probability"
        return f"{np.exp(logit - (np.logaddexp(0, logit) if is_binary else 0)):.4g}"

    def get_sample_value(self) -> float:
        return 0.1 if self.class_index else 0.9


def parse_scores(cells: pd.Series) -> Array:
    """Parse scores. They have no thousands separator, so a comma is a decimal separator.

    A percentage becomes a probability.
    """
    if not pd.api.types.is_numeric_dtype(cells):
        texts = to_text(cells).str.replace(",", ".")
        cells = texts.str.replace(_NEGATIVE_INFINITY_PATTERN, str(_MIN_LOGIT), regex=True)
    return parse_numbers(cells) / np.where(find_signs(cells, "%"), 100, 1)
