"""The decision rule: from scores to an answer or an abstention.

The rule takes its array library as `xp`, so the same code runs in NumPy on stored scores and is
traced with `keras.ops` into the exported graph.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from keras_risan.selection.array_ops import (
    INFINITY_SENTINEL,
    cast_tensor,
    compute_sigmoid,
    compute_top_class,
    make_constant,
    make_one_hot_mask,
)
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.scores import (
    INVALID_INPUT,
    LOW_CONFIDENCE,
    NO_COLUMN,
    OUT_OF_DISTRIBUTION,
    PASSED,
    REASONS,
    Scores,
)
from keras_risan.utils.errors import RisanError, make_parameter_error
from keras_risan.utils.types import Array, Json, Namespace, Tensor

DECISION_FIELDS = ("prediction", "abstain", "best_guess", "confidence", "reason", "reason_column")


class Decisions(NamedTuple):
    """The decision for each row.

    Attributes:
        guess: The best class index, or the predicted value.
        abstain: Whether the row is left unanswered.
        confidence: The calibrated probability that `guess` is correct; 0 if a guard rejects the row.
        score: Ranks rows without saturating; `-INFINITY_SENTINEL` if a guard rejects the row.
        probabilities: (rows, classes), or None for regression.
        reason: int32 indices into `REASONS`; 0 for answered rows.
        reason_column: The int32 index of the feature column at cause, or -1.
    """

    guess: Tensor
    abstain: Tensor
    confidence: Tensor
    score: Tensor
    probabilities: Tensor
    reason: Tensor
    reason_column: Tensor


@dataclass(frozen=True)
class Policy:
    """A fitted operating point. The default is the method's native rule.

    Classes are ranked by `head_weights · (logits, auxiliary) + class_bias`. The log-odds that the
    top class is correct is `score_weights · (its softmax log-odds, margin, 1)`.

    Attributes:
        point: The requested operating point.
        band: The column of `Scores.margin` to read.
        thresholds: Answer at or above this score. One value, one per guessed class, or one per
            subgroup. None applies the native rule.
        subgroup_index: The column of `Scores.subgroups` that indexes `thresholds`, if any.
        cost_matrix: With unequal costs, the cheapest answer is given unless a review is cheaper.
        rejects_out_of_distribution: Whether to enforce the out-of-distribution guards.
        expected_coverage: The share of the calibration rows that is answered.
        certificate: With a guarantee, the outcome of certification.
        certification_attempts: The guarantees requested so far, including by earlier policies.
    """

    point: OperatingPoint = field(default_factory=lambda: OperatingPoint(rule="raw"))
    band: int = 0
    head_weights: Sequence[float] = (1.0, 0.0)
    class_bias: Sequence[float] = (0.0,)
    score_weights: Sequence[float] = (1.0, 0.0, 0.0)
    thresholds: Sequence[float] | None = None
    subgroup_index: int | None = None
    cost_matrix: Sequence[Sequence[float]] | None = None
    rejects_out_of_distribution: bool = False
    expected_coverage: float | None = None
    certificate: Json | None = None
    certification_attempts: Sequence[Json] = ()

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return replace(cls(**record), point=OperatingPoint.from_json(record["point"]))

    def compute_class_logits(self, scores: Scores, xp: Namespace = np) -> Tensor:
        """Return the calibrated logits."""
        logits = self.head_weights[0] * scores.logits + make_constant(xp, self.class_bias)
        return logits + self.head_weights[1] * scores.auxiliary if self.head_weights[1] else logits

    def decide(self, scores: Scores, xp: Namespace = np) -> Decisions:
        """Return the decision for each row of `scores`."""
        margin = scores.margin[:, self.band]
        logits = self.compute_class_logits(scores, xp)
        is_finite = xp.all(xp.isfinite(logits), axis=1) & xp.isfinite(margin)
        reason = self._get_guard_reason(scores, is_finite, xp)
        passed = xp.equal(reason, PASSED)
        # The scores of an invalid input are meaningless. Other rejected rows keep their best guess.
        is_valid = is_finite & xp.not_equal(reason, INVALID_INPUT)
        logits = xp.where(xp.expand_dims(is_valid, 1), logits, 0.0)
        odds_weight, margin_weight, offset = self.score_weights
        score = margin_weight * xp.where(is_valid, margin, 0.0) + offset

        if logits.shape[1] == 1:
            guess, confidence, probabilities = logits[:, 0], compute_sigmoid(xp, score), None
        else:
            guess, log_odds, other_shares = compute_top_class(xp, logits)
            score = score + odds_weight * log_odds
            probabilities = _compute_probabilities(xp, guess, score, other_shares)
            if self.cost_matrix is not None:
                expected_costs = xp.matmul(probabilities, make_constant(xp, self.cost_matrix))
                guess, score = xp.argmin(expected_costs, axis=1), -xp.min(expected_costs, axis=1)
            confidence = xp.take_along_axis(probabilities, xp.expand_dims(guess, 1), axis=1)[:, 0]

        if self.thresholds is None:
            is_confident = margin > 0
        else:
            is_confident = score >= self._get_row_thresholds(scores, guess, xp)
        column = NO_COLUMN if scores.reason_column is None else scores.reason_column
        return Decisions(
            guess,
            xp.logical_not(passed & is_confident),
            xp.where(passed, confidence, 0.0),
            xp.where(passed, score, -INFINITY_SENTINEL),
            probabilities,
            cast_tensor(
                xp, xp.where(passed & xp.logical_not(is_confident), LOW_CONFIDENCE, reason), "int32"
            ),
            cast_tensor(xp, xp.where(passed, NO_COLUMN, column), "int32"),
        )

    def _get_guard_reason(self, scores: Scores, is_finite: Tensor, xp: Namespace) -> Tensor:
        reason = cast_tensor(xp, xp.where(is_finite, PASSED, INVALID_INPUT), "int32")
        if scores.reason is None:
            return reason
        guard_reason = cast_tensor(xp, scores.reason, "int32")
        is_enforced = xp.not_equal(guard_reason, PASSED)
        if not self.rejects_out_of_distribution:
            is_enforced = is_enforced & xp.not_equal(guard_reason, OUT_OF_DISTRIBUTION)
        return xp.where(is_enforced, guard_reason, reason)

    def _get_row_thresholds(self, scores: Scores, guess: Tensor, xp: Namespace) -> Tensor:
        assert self.thresholds is not None
        if self.subgroup_index is not None:
            codes = cast_tensor(xp, scores.subgroups[:, self.subgroup_index], "int32")
            return xp.take(make_constant(xp, self.thresholds), codes)
        if len(self.thresholds) > 1:
            return xp.take(make_constant(xp, self.thresholds), guess)
        return self.thresholds[0]


def _compute_probabilities(
    xp: Namespace, guess: Tensor, log_odds: Tensor, other_shares: Tensor
) -> Tensor:
    # The floor keeps the best guess the most probable class.
    floor = xp.log(xp.max(other_shares, axis=1)) + 1e-5
    log_odds = xp.expand_dims(xp.maximum(log_odds, floor), 1)
    return xp.where(
        make_one_hot_mask(xp, guess, other_shares.shape[1]),
        compute_sigmoid(xp, log_odds),
        compute_sigmoid(xp, -log_odds) * other_shares,
    )


def compute_passed_mask(decisions: Decisions) -> Array:
    """Return which rows pass every enforced guard."""
    return np.asarray(decisions.reason <= LOW_CONFIDENCE)


def compute_row_losses(decisions: Decisions, y: Array) -> Array:
    """Return each row's loss if it is answered: 0 or 1, or the squared error for regression."""
    if decisions.probabilities is None:
        return np.asarray((decisions.guess - y.astype(float)) ** 2)
    return np.asarray(decisions.guess != y, float)


def compute_row_costs(
    decisions: Decisions, y: Array, cost_matrix: Sequence[Sequence[float]] | None
) -> Array:
    """Return each row's cost if it is answered: its entry of `cost_matrix`, or else its loss."""
    if cost_matrix is None:
        return compute_row_losses(decisions, y)
    return np.asarray(np.asarray(cost_matrix, float)[y, decisions.guess])


def validate_output_options(classes: Sequence[Any] | None, top_k: int, probabilities: bool) -> None:
    """Raise `RisanError` if `top_k` or `probabilities` cannot be given for `classes`."""
    if top_k < 0:
        raise make_parameter_error("top_k", "0 or more", top_k)
    if classes is None and (top_k or probabilities):
        raise RisanError("`top_k` and `probabilities` require classes; the target is continuous.")


def format_decisions(
    decisions: Decisions,
    classes: Sequence[Any] | None,
    column_names: Sequence[str] = (),
    top_k: int = 0,
    probabilities: bool = False,
) -> dict[str, Array]:
    """Return the public fields as one-dimensional arrays, with the user's labels and column names.

    `DECISION_FIELDS` come first. `top_k` adds `top_1`, `top_1_probability`, ... for at most all
    classes, and `probabilities` adds `probability_<class>`.
    """
    validate_output_options(classes, top_k, probabilities)
    if classes is None:
        guess = decisions.guess
        prediction = np.where(decisions.abstain, np.nan, guess)
    else:
        guess = np.asarray(classes)[decisions.guess]
        prediction = np.where(decisions.abstain, "", guess.astype(object))
    reason = np.array(REASONS, object)[decisions.reason]
    # Index -1 selects the trailing empty name. Without names, no column is reported.
    column_indices = np.minimum(decisions.reason_column, len(column_names))
    reason_column = np.array([*column_names, ""], object)[column_indices]
    values = (prediction, decisions.abstain, guess, decisions.confidence, reason, reason_column)
    outputs = dict(zip(DECISION_FIELDS, values, strict=True))
    if top_k:
        ranked = np.argsort(-decisions.probabilities, axis=1, kind="stable")[:, :top_k]
        ranked_probabilities = np.take_along_axis(decisions.probabilities, ranked, axis=1)
        for rank in range(ranked.shape[1]):
            outputs[f"top_{rank + 1}"] = np.asarray(classes)[ranked[:, rank]]
            outputs[f"top_{rank + 1}_probability"] = ranked_probabilities[:, rank]
    if probabilities and classes is not None:
        for index, label in enumerate(classes):
            outputs[f"probability_{label}"] = decisions.probabilities[:, index]
    return outputs
