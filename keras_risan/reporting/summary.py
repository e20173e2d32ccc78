"""The results as sentences, for the terminal and for the top of each report."""

from collections.abc import Sequence

from keras_risan.selection.operating_point import PER_CLASS, OperatingPoint
from keras_risan.utils.errors import format_names
from keras_risan.utils.types import Json

_VERDICT_SENTENCES = {
    "holds": "these rows confirm that the guarantee holds",
    "broken": "these rows show that the guarantee is broken",
    "unknown": "these rows alone can neither confirm nor refute it",
}
REASON_DESCRIPTIONS = {
    "low_confidence": "low confidence",
    "invalid_input": "invalid input",
    "unknown_category": "an unknown category",
    "out_of_distribution": "out-of-distribution input",
}
_MAX_LISTED_SUBGROUPS = 3
_NEGLIGIBLE_COVERAGE = 0.05


def format_percent(share: float | None) -> str:
    """Return `share` as a percentage, with two decimals within 1% of either end."""
    if share is None:
        return "-"
    share = round(share, 12)  # Two computations of one rate must not round to different digits.
    return f"{share:.2%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.1%}"


def format_number(value: float | None) -> str:
    """Return `value` with four significant digits, or in full from 10,000 up."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def format_risk(risk: float | None, is_regression: bool) -> str:
    return format_number(risk) if is_regression else format_percent(risk)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _describe_costs(point: OperatingPoint) -> str:
    if not point.costs:
        return f"d = {point.d:g}"
    names = [f"{name} {cost:g}" for name, cost in point.costs.items() if name != "matrix"]
    return ", ".join(names + ["a cost matrix"] * ("matrix" in point.costs))


def _describe_scope(point: OperatingPoint) -> str:
    if point.per is None:
        return ""
    is_per_class = point.per == PER_CLASS
    return " in each answered class" if is_per_class else f" in each subgroup of {point.per!r}"


def describe_goal(point: OperatingPoint) -> str:
    """Return the objective of `point` as a noun phrase."""
    if point.costs:
        return f"the lowest cost, with {_describe_costs(point)}"
    if point.max_miss:
        return f"missing at most {format_percent(point.max_miss)} of {point.positive!r}"
    if point.max_error:
        return f"an error of at most {format_percent(point.max_error)}{_describe_scope(point)}"
    if point.coverage:
        return f"a coverage of {format_percent(point.coverage)}"
    return _describe_costs(point) if point.d else "the method's own rule"


def _describe_outcome(metrics: Json) -> str:
    risk = metrics["selective_risk"]
    if risk is None:
        return f"The model answers none of the {metrics['n']:,} test cases."
    opening = (
        f"The model answers {metrics['answered']:,} of {metrics['n']:,} test cases "
        f"({format_percent(metrics['coverage'])})"
    )
    if metrics["accuracy"] is None:
        return f"{opening}, with a mean squared error of {format_number(risk)} on those."
    low, high = map(format_percent, metrics["selective_risk_interval"])
    return (
        f"{opening}, and {format_percent(risk)} of those answers are wrong "
        f"(95% interval {low} to {high})."
    )


def _describe_classes(metrics: Json, point: OperatingPoint) -> list[str]:
    """Describe the rarest class, the one with the most errors, and the positive one."""
    present = [entry for entry in metrics.get("per_class", ()) if entry["n"]]
    if not present:
        return []
    rarest = min(present, key=lambda entry: entry["n"])
    worst = max(present, key=lambda entry: entry["wrong"] / entry["n"])
    return [
        f"Of {_format_count(entry['n'], 'case')} of {str(entry['class'])!r}, it answers "
        f"{entry['right']:,} correctly and {entry['wrong']:,} incorrectly, and abstains on "
        f"{entry['abstained']:,}."
        for entry in present
        if entry in (rarest, worst) or str(entry["class"]) == point.positive
    ]


def _describe_baselines(metrics: Json, point: OperatingPoint) -> list[str]:
    always_answer = format_number(metrics["always_answer"])
    if metrics["accuracy"] is None:
        lines = [f"Answering every case gives a mean squared error of {always_answer}."]
    else:
        # With unequal costs the answer is the cheapest class, which is less often the true one.
        answer = ", always with the class of lowest expected cost," if point.costs else ""
        lines = [
            f"Without abstention{answer} its accuracy is {format_percent(metrics['accuracy'])}; "
            f"always predicting the majority class gives "
            f"{format_percent(metrics['majority_accuracy'])}."
        ]
    if metrics["cost_risk"] is not None:
        lines.append(
            f"Cost per case at {_describe_costs(point)}: {format_number(metrics['cost_risk'])}, "
            f"against {always_answer} for always answering and "
            f"{format_number(metrics['always_abstain'])} for always abstaining."
        )
    if point.coverage:
        low, high = map(format_percent, metrics["coverage_interval"])
        lines.append(
            f"Requested coverage: {format_percent(point.coverage)}; achieved: {low} to {high} "
            "(95% interval)."
        )
    return lines


def _is_weighted(metrics: Json) -> bool:
    return bool(metrics.get("labeled_count", metrics["n"]) != metrics["n"])


def _describe_guarantee(metrics: Json, certificate: Json, point: OperatingPoint) -> list[str]:
    check = metrics["guarantee"]
    rows = f"{certificate['rows']:,} certification rows"
    if not certificate["certified"]:
        return [
            f"Nothing can be certified for {describe_goal(point)}: the {rows} are too few or have "
            "too many errors, so the model abstains on those cases. Add rows, or raise the rate."
        ]
    rate = format_percent(point.rate)
    claim = (
        f"at most {rate} of all cases of {point.positive!r} are answered incorrectly"
        if point.max_miss
        else f"at most {rate} of answers are wrong{_describe_scope(point)}"
    )
    if certificate.get("max_group_size", 1) > 1:
        rows += f" in {certificate['groups']:,} independent groups"
    observed = f"{check['errors']:,} of {check['rows']:,}"
    if _is_weighted(metrics) and check["rows"]:
        observed = f"an estimated {format_percent(check['rate'])}"
    confidence = 1 - certificate.get("joint_delta", point.delta)
    lines = [
        f"Guarantee: with probability {confidence:.4g}, {claim}, provided that new cases come from "
        f"the same distribution as the {rows}. Here {observed} are; "
        f"{_VERDICT_SENTENCES[check['verdict']]}."
    ]
    if (attempt_count := certificate.get("attempt_count", 1)) > 1:
        lines.append(
            f"{attempt_count} guarantees have been requested on these certification rows, which "
            f"lowers that probability from {1 - point.delta:.4g} to {confidence:.4g}. Certify on "
            "new rows to restore it."
        )
    if names := [g["label"] for g in check.get("subgroups", ()) if g["verdict"] == "broken"]:
        lines.append(f"The guarantee is broken for {format_names(names)}.")
    if names := [g["label"] for g in certificate.get("subgroups", ()) if not g["certified"]]:
        lines.append(
            f"Nothing can be certified for {format_names(names)}, so the model abstains on all "
            "such cases."
        )
    return lines


def _describe_reasons(metrics: Json) -> list[str]:
    counts = {reason: count for reason, count in metrics.get("reasons", {}).items() if count}
    if counts.keys() <= {"low_confidence"}:
        return []
    parts = [f"{count:,} for {REASON_DESCRIPTIONS[reason]}" for reason, count in counts.items()]
    return [f"Abstentions: {', '.join(parts)}."]


def _describe_worse_subgroups(metrics: Json) -> list[str]:
    is_regression = metrics["accuracy"] is None
    return [
        f"Where {entry['column']!r} is {entry['label']!r}, the "
        f"{'mean squared error' if is_regression else 'error'} is "
        f"{format_risk(entry['selective_risk'], is_regression)} on "
        f"{_format_count(entry['answered'], 'answer')}, against "
        f"{format_risk(entry['other_risk'], is_regression)} elsewhere: higher than chance explains."
        for entry in metrics.get("worse_subgroups", [])[:_MAX_LISTED_SUBGROUPS]
    ]


def _describe_drift(metrics: Json) -> list[str]:
    names = [entry["column"] for entry in metrics.get("drift", ()) if entry["is_drifted"]]
    return [f"Drifted since the run's test cases: {format_names(names, 5)}."] if names else []


def _describe_alternatives(
    metrics: Json, point: OperatingPoint, break_even_cost: float | None
) -> list[str]:
    lines = []
    is_idle = metrics["coverage"] < _NEGLIGIBLE_COVERAGE
    if is_idle and point.review_cost and (break_even_cost or 0) > point.review_cost:
        name = "a review cost of" if point.costs else "d ="
        lines.append(
            "At this cost, abstaining on nearly everything is the cheapest choice; answering "
            f"starts to pay at about {name} {format_number(float(f'{break_even_cost:.2g}'))}."
        )
    if (native := metrics.get("raw_rule")) and point.rule != "raw":
        cost = native["cost_risk"]
        lines.append(
            f"The uncalibrated rule ({native['rule']}) would answer "
            f"{format_percent(native['coverage'])}"
            + ("." if cost is None else f", at a cost of {format_number(cost)}.")
        )
    return lines


def format_summary(
    test_metrics: Json,
    policy_record: Json,
    break_even_cost: float | None = None,
    warnings: Sequence[str] = (),
) -> list[str]:
    """Return the outcome first, then its context, and `warnings` last.

    Args:
        test_metrics: The result of `compute_test_metrics`.
        policy_record: The policy's `to_json()`.
        break_even_cost: The result of `compute_break_even_cost`.
        warnings: Complete messages. Duplicates are dropped.
    """
    point = OperatingPoint.from_json(policy_record["point"])
    lines = [_describe_outcome(test_metrics)]
    if _is_weighted(test_metrics):
        labeled_count = test_metrics["labeled_count"]
        lines.append(
            f"These figures are estimates from the {labeled_count:,} cases with a label, each "
            "weighted by the inverse of its probability of being labeled."
        )
    if point.rate:
        lines += _describe_guarantee(test_metrics, policy_record["certificate"], point)
    lines += _describe_classes(test_metrics, point)
    lines += _describe_baselines(test_metrics, point)
    if point.label_noise:
        lines.append("Errors are counted against the labels as given; wrong labels inflate them.")
    lines += _describe_reasons(test_metrics)
    lines += _describe_worse_subgroups(test_metrics)
    lines += _describe_drift(test_metrics)
    lines += _describe_alternatives(test_metrics, point, break_even_cost)
    return lines + list(dict.fromkeys(warnings))
