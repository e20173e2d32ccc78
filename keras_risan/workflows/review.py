"""Join later labels to logged decisions, and weigh each row by its chance of being labeled."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_risan.data.dataset import Dataset
from keras_risan.data.labels import match_targets
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import read_frame
from keras_risan.inputs.table.cells import to_text
from keras_risan.inputs.table.names import match_column
from keras_risan.inputs.table.score import parse_scores
from keras_risan.selection.array_ops import INFINITY_SENTINEL
from keras_risan.selection.policy import Decisions, Policy
from keras_risan.selection.scores import LOW_CONFIDENCE, NO_COLUMN, PASSED, REASONS, Scores
from keras_risan.utils.errors import RisanError, format_names
from keras_risan.utils.escaping import escape_formula
from keras_risan.utils.types import Array, Json, Namespace, PathLike
from keras_risan.workflows.predict import INPUT_PREFIX, ROW_NUMBER_COLUMN, SPOT_CHECK_FIELD

logger = logging.getLogger(__name__)

_REQUIRED_FIELDS = ("prediction", "abstain", "best_guess", "confidence")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_MIN_REVIEWED_SHARE = 0.95


def _unescape_formulas(cells: pd.Series) -> pd.Series:
    """Return the text of `cells` without the apostrophes that CSV output adds."""
    if pd.api.types.is_integer_dtype(cells):
        return pd.Series(pa.array(cells).cast(pa.large_string()).fill_null(""), dtype="str")
    text = to_text(cells).reset_index(drop=True)
    quoted = text[text.str.startswith("'")]
    text[quoted.index] = [c[1:] if escape_formula(c[1:]) == c else c for c in quoted]
    return text.str.strip()


def _parse_booleans(frame: pd.DataFrame, name: str) -> Array:
    if frame[name].dtype == bool:
        return np.asarray(frame[name])
    text = to_text(frame[name]).str.strip().str.lower()
    if len(invalid := text[~text.isin(_BOOLEANS)]):
        raise RisanError(
            f"The column {name!r} of `decisions` must be true or false in every row. "
            f"Received: {format_names(invalid.unique(), 3)}."
        )
    return np.asarray(text.map(_BOOLEANS).to_numpy(bool))


@dataclass(frozen=True)
class DecisionLog:
    """The output of `predict`, with one entry per row in each array."""

    id_name: str
    ids: pd.Index
    guess: Array
    confidence: Array
    reason: Array
    is_spot_checked: Array | None

    @property
    def abstain(self) -> Array:
        return np.asarray(self.reason != PASSED)

    @classmethod
    def read(cls, source: PathLike | pd.DataFrame, classes: Sequence[Any] | None) -> Self:
        frame = read_frame(source, ReadOptions(target="abstain"))
        if frame is None or not set(_REQUIRED_FIELDS) <= set(frame.columns[1:]) or frame.empty:
            raise RisanError(
                "`decisions` must be the output of `risan predict`: an id column, then "
                f"{format_names(_REQUIRED_FIELDS)}. Received: "
                + ("no table." if frame is None else f"the columns {format_names(frame.columns)}.")
            )
        if classes is None:
            guess = parse_scores(frame["best_guess"])
        else:
            codes, labels = pd.factorize(frame["best_guess"], use_na_sentinel=False)
            guess = match_targets(_unescape_formulas(pd.Series(labels)), classes).y
            if len(guess) != len(labels):
                raise RisanError(
                    "The column 'best_guess' of `decisions` must be filled in every row."
                )
            guess = guess[codes]
        reason = pd.Index(REASONS).get_indexer(frame.get("reason", [""] * len(frame)))
        reason = np.where(_parse_booleans(frame, "abstain"), reason.clip(LOW_CONFIDENCE), PASSED)
        has_spot_check = SPOT_CHECK_FIELD in frame.columns
        return cls(
            str(frame.columns[0]),
            pd.Index(_unescape_formulas(frame.iloc[:, 0])),
            guess,
            np.nan_to_num(parse_scores(frame["confidence"])),
            reason.astype("int32"),
            _parse_booleans(frame, SPOT_CHECK_FIELD) if has_spot_check else None,
        )

    def find_id_column(self, names: Sequence[str]) -> str | None:
        """Return the column of `names` that holds these ids, if any."""
        candidates = (self.id_name, self.id_name.removeprefix(INPUT_PREFIX))
        return next(filter(None, (match_column(name, names) for name in candidates)), None)

    def _locate_rows(self, data: Dataset) -> Array:
        """Return the index of each row's decision, or -1. `data.ids` are row numbers or files."""
        column = None if data.frame is None else self.find_id_column(list(data.frame.columns))
        has_all_rows = len(data) + data.unlabeled_count == len(self.ids)
        has_row_numbers = data.ids is None or data.ids.dtype.kind in "iu"
        cells = (
            pd.Series(data.row_names) if data.frame is None or not column else data.frame[column]
        )
        keys = _unescape_formulas(cells)
        if has_row_numbers and not (column and self.ids.is_unique):
            positions = data.row_names.astype(int) - 1
            if has_all_rows and (not column or (self.ids[positions] == keys).all()):
                return np.asarray(positions)
        elif self.ids.is_unique:
            indices = self.ids.get_indexer(keys)
            if (indices < 0).all() and not has_row_numbers:
                # Labeling images usually means moving them into class directories.
                names = self.ids.str.replace(r".*/", "", regex=True)
                keys = keys.str.replace(r".*/", "", regex=True)
                indices = names.get_indexer(keys) if names.is_unique else indices
            return np.asarray(indices)
        problem = f"has repeated values of {self.id_name!r}"
        if self.ids.is_unique:
            problem = f"names rows by {self.id_name!r}, which the data lacks"
        hint = "Add that column, or give" if self.ids.is_unique else "Give"
        raise RisanError(
            f"Cannot join the labels: `decisions` {problem}. {hint} all {len(self.ids):,} rows in "
            f"their predicted {ROW_NUMBER_COLUMN} order, with empty cells for unknown labels."
        )

    def join_labels(self, data: Dataset) -> "ReviewSample":
        """Return the rows of `data` that form a probability sample of the decisions."""
        indices = self._locate_rows(data)
        if (indices < 0).all():
            raise RisanError(
                f"No labeled row matches a {self.id_name!r} of `decisions`, such as "
                f"{format_names(self.ids[:2])}."
            )
        if (unmatched_count := (indices < 0).sum()) > 0:
            logger.info(f"Left out {unmatched_count:,} labeled rows that have no decision.")
        label_counts = np.bincount(indices[indices >= 0], minlength=len(self.ids))
        if (label_counts > 1).any():
            repeated = format_names(self.ids[label_counts > 1], 3)
            raise RisanError(f"The {self.id_name!r} {repeated} has several labels. Keep one.")
        is_sampled = self._select_sample(label_counts > 0)
        stratum_weights = np.bincount(self.abstain, minlength=2) / np.maximum(
            np.bincount(self.abstain[is_sampled], minlength=2), 1
        )
        is_kept = (indices >= 0) & is_sampled[indices]
        indices = indices[is_kept]
        weights = stratum_weights[self.abstain[indices].astype(int)]
        data = replace(data.take(is_kept), ids=self.ids[indices].to_numpy(str))
        return ReviewSample(self, data, indices, weights)

    def _select_sample(self, is_labeled: Array) -> Array:
        is_answered = ~self.abstain
        if is_labeled[is_answered].all():
            return is_labeled
        if self.is_spot_checked is None or not (is_labeled & self.is_spot_checked).any():
            raise RisanError(
                f"Of {is_answered.sum():,} answered rows, {is_labeled[is_answered].sum():,} have a "
                "label and none of those is marked for a spot check, so they are not a random "
                "sample. Predict with `spot_check`, and label the rows that it marks."
            )
        # A label on any other answered row may exist because the answer was wrong.
        if (unsampled_count := (is_labeled & is_answered & ~self.is_spot_checked).sum()) > 0:
            logger.info(f"Left out {unsampled_count:,} labeled answers outside the spot check.")
        return np.asarray(is_labeled & (self.abstain | self.is_spot_checked))


@dataclass(frozen=True)
class ReviewSample:
    """Labeled rows, the index of each one's decision, and inverse-probability weights."""

    log: DecisionLog
    data: Dataset
    indices: Array
    weights: Array

    def count_rows(self) -> Json:
        abstain, is_labeled_abstention = self.log.abstain, self.log.abstain[self.indices]
        return {
            "decision_count": len(abstain),
            "abstained_count": int(abstain.sum()),
            "labeled_abstained_count": int(is_labeled_abstention.sum()),
            "answered_count": int((~abstain).sum()),
            "labeled_answered_count": int((~is_labeled_abstention).sum()),
        }

    @property
    def lacks_abstained_rows(self) -> bool:
        return bool(self.log.abstain.any() and not self.log.abstain[self.indices].any())

    def list_warnings(self) -> list[str]:
        """Describe the rows that should have a label and have none."""
        is_labeled = np.isin(np.arange(len(self.log.ids)), self.indices)
        strata = {"abstained": self.log.abstain, "spot-checked": self.log.is_spot_checked}
        return [
            f"Only {is_labeled[mask].sum():,} of the {mask.sum():,} {name} rows have a label. The "
            "estimates are biased if the others differ from them."
            for name, mask in strata.items()
            if mask is not None and is_labeled[mask].sum() < _MIN_REVIEWED_SHARE * mask.sum()
        ]

    def to_scores(self) -> Scores:
        """Return the logged decisions in the form that `LoggedPolicy` reads."""
        log, indices = self.log, self.indices
        confidence = log.confidence[indices, None]
        return Scores(log.guess[indices, None], confidence, reason=log.reason[indices])


@dataclass(frozen=True)
class LoggedPolicy(Policy):
    """Replays logged decisions, so that they are measured by the same code as any policy's."""

    is_regression: bool = False

    @classmethod
    def from_policy(cls, policy: Policy, is_regression: bool) -> Self:
        values = {item.name: getattr(policy, item.name) for item in fields(Policy)}
        return cls(**values, is_regression=is_regression)

    def decide(self, scores: Scores, xp: Namespace = np) -> Decisions:
        confidence, reason = scores.margin[:, 0], scores.reason
        score = np.where(reason > LOW_CONFIDENCE, -INFINITY_SENTINEL, confidence)
        probabilities = None if self.is_regression else scores.margin
        columns = np.full(len(reason), NO_COLUMN)
        return Decisions(
            scores.logits[:, 0], reason != PASSED, confidence, score, probabilities, reason, columns
        )
