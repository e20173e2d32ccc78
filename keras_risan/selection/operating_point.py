"""The requested operating point. The module imports nothing heavy, so validation is immediate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from keras_risan.utils.errors import (
    RisanError,
    format_option,
    make_parameter_error,
    make_unknown_choice_error,
)

DEFAULT_COST = 0.1
DEFAULT_COVERAGE = 0.8
PER_CLASS = "class"
RULES = ("calibrated", "raw")
_GOAL_NAMES = ("d", "coverage", "max_error", "max_miss", "costs")
_COST_NAMES = {"miss", "false-alarm", "review"}


def validate_abstention_cost(d: float, class_count: int | None = None) -> None:
    """Raise `RisanError` unless `0 < d <= 1 - 1 / class_count`.

    A `class_count` of None (regression, or classes not yet known) requires a positive finite `d`.
    """
    if class_count is None:
        if not 0 < d < math.inf:
            raise make_parameter_error("d", "above 0, and at most 0.5 for two classes", d)
    elif not 0 < d <= (chance_error := 1 - 1 / class_count) + 1e-9:
        constraint = (
            f"above 0 and at most {chance_error:.3g} for {class_count} classes, which is the "
            "expected cost of a random guess"
        )
        raise make_parameter_error("d", constraint, d)


def _normalize_costs(costs: Mapping[str, Any]) -> dict[str, Any]:
    named = {name.replace("_", "-"): value for name, value in costs.items()}
    if set(named) not in (_COST_NAMES, {"matrix", "review"}):
        constraint = "given as miss=500,false-alarm=20,review=5, or as a matrix and a review cost"
        raise make_parameter_error("costs", constraint, dict(costs))
    error = make_parameter_error("costs", "finite numbers, 0 or more", dict(costs))
    try:
        matrix = [[float(cost) for cost in row] for row in named.pop("matrix", [])]
        named = {name: float(value) for name, value in named.items()}
    except (TypeError, ValueError):
        raise error from None
    if not all(0 <= cost < math.inf for row in (*matrix, named.values()) for cost in row):
        raise error
    return named if set(named) == _COST_NAMES else named | {"matrix": matrix}


@dataclass(frozen=True)
class OperatingPoint:
    """The objective that sets the abstention threshold. Give at most one of the first five fields.

    Attributes:
        d: The cost of abstaining, where an error costs 1; for regression, in squared target units.
        coverage: The share of rows to answer.
        max_error: A guaranteed upper bound on the error rate among answered rows.
        max_miss: A guaranteed upper bound on the share of `positive` rows answered incorrectly.
        costs: `{"miss": ..., "false-alarm": ..., "review": ...}` for the class `positive`, or
            `{"matrix": ..., "review": ...}` with a row per true class and a column per answer.
        delta: The probability that a `max_error` or `max_miss` guarantee fails.
        positive: The class that must not be missed.
        label_noise: The share of the given labels that is flipped uniformly at random.
        rule: "calibrated", or "raw" for the method's native rule, such as `|f| <= rho`.
        per: "class" or a column name. `max_error` then holds simultaneously for each answered
            class, or for each subgroup of that column.

    Raises:
        RisanError: If a value is out of range, or two fields conflict.

    Example:
        >>> OperatingPoint(max_error=0.05, per="class").rate
        0.05
    """

    d: float | None = None
    coverage: float | None = None
    max_error: float | None = None
    max_miss: float | None = None
    costs: Mapping[str, Any] | None = None
    delta: float = 0.05
    positive: Any = None
    label_noise: float = 0.0
    rule: str = "calibrated"
    per: str | None = None

    def __post_init__(self) -> None:
        self._validate_ranges()
        if self.costs is not None:
            object.__setattr__(self, "costs", _normalize_costs(self.costs))
        if self.positive is not None:
            object.__setattr__(self, "positive", str(self.positive))
        self._validate_combination()

    def _validate_ranges(self) -> None:
        if self.d is not None:
            validate_abstention_cost(self.d)
        if self.coverage is not None and not 0 < self.coverage <= 1:
            constraint = "above 0 and at most 1 (0.8 means 80%)"
            raise make_parameter_error("coverage", constraint, self.coverage)
        for name in ("max_error", "max_miss", "delta"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1:
                raise make_parameter_error(name, "above 0 and below 1 (0.05 means 5%)", value)
        if not 0 <= self.label_noise < 1:
            raise make_parameter_error("label_noise", "at least 0 and below 1", self.label_noise)
        if self.rule not in RULES:
            raise make_unknown_choice_error("rule", self.rule, RULES)

    def _validate_combination(self) -> None:
        received = " and ".join(format_option(name, getattr(self, name)) for name in self.goals)
        if len(self.goals) > 1:
            raise RisanError(f"Give one operating point. Received: {received}.")
        if self.rule == "raw" and (self.rate or self.costs):
            raise RisanError(
                '`rule="raw"` cannot be combined with `max_error`, `max_miss` or `costs`. '
                f'Received: {received}. Use `rule="calibrated"`.'
            )
        if self.max_miss and self.label_noise:
            raise RisanError(
                "`max_miss` cannot be certified on noisy labels. Received: "
                f"{format_option('label_noise', self.label_noise)}. Certify on clean rows."
            )
        if self.per is not None and self.goals and not self.max_error:
            raise RisanError(f"`per` requires `max_error`. Received: {received}.")
        if self.positive is None and (self.max_miss or (self.costs and "matrix" not in self.costs)):
            raise RisanError(
                f"`{self.goals[0]}` requires `positive`, the class that must not be missed."
            )

    @property
    def goals(self) -> list[str]:
        """The names of the objectives that are set: none, or one."""
        return [name for name in _GOAL_NAMES if getattr(self, name) is not None]

    @property
    def rate(self) -> float | None:
        """The guaranteed rate, or None if no guarantee is requested."""
        return self.max_error or self.max_miss

    @property
    def review_cost(self) -> float | None:
        """The cost of one abstention, or None if the objective has no cost."""
        return self.costs["review"] if self.costs else self.d

    def resolve(self, classes: Sequence[Any] | None) -> Self:
        """Return the point validated against `classes` (None for regression), with its default."""
        if self.per is not None and not self.max_error:
            raise RisanError(f"{format_option('per', self.per)} requires `max_error`.")
        if classes is None:
            if self.rate or self.costs or self.label_noise:
                name = "label_noise" if self.label_noise else self.goals[0]
                raise RisanError(
                    "A continuous target takes only `coverage` or `d`. "
                    f"Received: {format_option(name, getattr(self, name))}."
                )
            return self if self.goals else replace(self, coverage=DEFAULT_COVERAGE)
        class_count = len(classes)
        if self.d is not None:
            validate_abstention_cost(self.d, class_count)
        if self.label_noise >= (chance_error := 1 - 1 / class_count):
            constraint = f"below {chance_error:.3g} for {class_count} classes"
            raise make_parameter_error("label_noise", constraint, self.label_noise)
        if self.positive is not None:
            self.get_positive_index(classes)
        matrix = self.build_cost_matrix(classes)
        if matrix is not None and [*map(len, matrix)] != [class_count] * class_count:
            constraint = f"a {class_count} by {class_count} matrix, one row and column per class"
            raise make_parameter_error("costs", constraint, matrix)
        return self if self.goals else replace(self, d=DEFAULT_COST)

    def get_positive_index(self, classes: Sequence[Any]) -> int:
        """Return the index of `positive` in `classes`."""
        names = [str(label) for label in classes]
        if self.positive not in names:
            raise make_unknown_choice_error("class", self.positive, names)
        return names.index(self.positive)

    def build_cost_matrix(self, classes: Sequence[Any]) -> list[list[float]] | None:
        """Return the cost of each answer (columns) per true class (rows), if `costs` is set."""
        if not self.costs:
            return None
        if "matrix" in self.costs:
            return list(self.costs["matrix"])
        positive_index, indices = self.get_positive_index(classes), range(len(classes))
        costs = [
            self.costs["miss" if true == positive_index else "false-alarm"] for true in indices
        ]
        return [[costs[true] * (answer != true) for answer in indices] for true in indices]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(**record)
