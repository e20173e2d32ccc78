"""The summary lines of `evaluate(by=...)`."""

from keras_risan.reporting.summary import format_percent, format_risk
from keras_risan.utils.types import Json


def _describe_subgroup(column: str, group: Json, is_regression: bool) -> str:
    low, high = map(format_percent, group["coverage_interval"])
    line = (
        f"{column} = {group['label']!r}: {group['n']:,} cases, coverage "
        f"{format_percent(group['coverage'])} ({low} to {high})"
    )
    if group["selective_risk"] is not None:
        name = "mean squared error" if is_regression else "error"
        line += f", {name} {format_risk(group['selective_risk'], is_regression)}"
        if interval := group["selective_risk_interval"]:
            line += f" ({' to '.join(format_risk(bound, is_regression) for bound in interval)})"
    return line + (", higher than chance explains." if group["is_worse"] else ".")


def describe_subgroups(evaluation: Json) -> list[str]:
    """Return a heading and a line per subgroup, or nothing if `by` was not given."""
    if not (by := evaluation.get("by")):
        return []
    is_regression = evaluation["accuracy"] is None
    lines = [_describe_subgroup(by["column"], group, is_regression) for group in by["groups"]]
    return [f"By {by['column']!r}, with 95% intervals:", *(f"  {line}" for line in lines)]
