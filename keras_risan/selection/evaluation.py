"""The metrics of `metrics.json`, from a policy and labeled scores.

With `LabeledScores.weights`, rates and counts are estimates for all rows, labeled or not.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from keras_risan import metrics
from keras_risan.selection.assumptions import check_guarantee
from keras_risan.selection.calibration import fit_ranking, select_band
from keras_risan.selection.intervals import compute_share_interval
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import (
    Policy,
    compute_passed_mask,
    compute_row_costs,
    compute_row_losses,
)
from keras_risan.selection.scores import REASONS, LabeledScores, ScoreMetadata
from keras_risan.selection.subgroup_metrics import find_worse_subgroups
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.selection.thresholds import fit_cost_threshold, fit_coverage_threshold
from keras_risan.utils.types import Array, Json

COVERAGES = (1.0, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5)
_SWEEP_COSTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4)
_SWEEP_REVIEW_MULTIPLES = (0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)
_SWEEP_COVERAGES = (1.0, 0.9, 0.8, 0.7, 0.5, 0.3)


def compute_summary_metrics(policy: Policy, rows: LabeledScores) -> Json:
    """Return the metrics that every table of results has. "cost_risk" is in the policy's costs."""
    decisions, weights = policy.decide(rows.scores), rows.get_weights()
    losses, review_cost = compute_row_losses(decisions, rows.y), policy.point.review_cost
    costs = compute_row_costs(decisions, rows.y, policy.cost_matrix)
    is_regression = decisions.probabilities is None
    return {
        "n": round(weights.sum()),
        "accuracy": None if is_regression else float(1 - np.average(losses, weights=weights)),
        "coverage": metrics.coverage(decisions.abstain, weights),
        "selective_risk": metrics.selective_risk(losses, decisions.abstain, weights),
        "cost_risk": None
        if review_cost is None
        else metrics.cost_risk(costs, decisions.abstain, review_cost, weights),
        "aurc": metrics.aurc(losses, decisions.score, weights),
        "augrc": metrics.augrc(losses, decisions.score, weights),
    }


def compute_confusion_matrix(
    guess: Array, abstain: Array, y: Array, class_count: int, weights: Array | None = None
) -> Array:
    """Return counts by true class (rows) and answer (columns). The last column is abstention."""
    cells = y.astype(int) * (class_count + 1) + np.where(abstain, class_count, guess)
    counts = np.bincount(cells, weights, class_count * (class_count + 1))
    return np.asarray(np.rint(counts).astype(int).reshape(class_count, -1))


def _summarize_classes(confusion: Array, classes: Sequence[Any]) -> list[Json]:
    summaries = []
    for index, (label, counts) in enumerate(zip(classes, confusion.tolist(), strict=True)):
        row_count, correct_count, answered_count = sum(counts), counts[index], sum(counts[:-1])
        summaries.append(
            {
                "class": label,
                "n": row_count,
                "right": correct_count,
                "wrong": answered_count - correct_count,
                "abstained": counts[-1],
                "coverage": answered_count / row_count if row_count else None,
                "selective_risk": 1 - correct_count / answered_count if answered_count else None,
            }
        )
    return summaries


def compute_test_metrics(
    policy: Policy,
    rows: LabeledScores,
    metadata: ScoreMetadata,
    subgroups: Sequence[Subgrouping] = (),
) -> Json:
    """Return the summary metrics with intervals, baselines, and outcomes by class and subgroup."""
    decisions, weights = policy.decide(rows.scores), rows.get_weights()
    losses, is_answered = compute_row_losses(decisions, rows.y), ~decisions.abstain
    costs = compute_row_costs(decisions, rows.y, policy.cost_matrix)
    risks = metrics.risk_at_coverage(losses, decisions.score, COVERAGES, weights)
    reason_counts = np.bincount(decisions.reason, weights, len(REASONS))
    results = compute_summary_metrics(policy, rows) | {
        "labeled_count": len(rows),
        "answered": round(weights[is_answered].sum()),
        "always_answer": float(np.average(costs, weights=weights)),
        "always_abstain": policy.point.review_cost,
        "risk_at_coverage": dict(zip(map(str, COVERAGES), risks.tolist(), strict=True)),
        "coverage_interval": compute_share_interval(is_answered, rows.groups, weights),
        "refused_by_guard": round(weights[~compute_passed_mask(decisions)].sum()),
        "reasons": dict(zip(REASONS[1:], map(round, reason_counts[1:]), strict=True)),
        "worse_subgroups": find_worse_subgroups(policy, rows, subgroups),
    }
    if description := metadata.native_rule_description:
        native = Policy(OperatingPoint(d=policy.point.d, rule="raw"), policy.band)
        results["raw_rule"] = {"rule": description, **compute_summary_metrics(native, rows)}
    if (classes := metadata.classes) is None:
        return results
    confusion = compute_confusion_matrix(
        decisions.guess, decisions.abstain, rows.y, len(classes), weights
    )
    results |= {
        "selective_risk_interval": compute_share_interval(
            losses[is_answered] > 0, rows.groups[is_answered], weights[is_answered]
        ),
        "majority_accuracy": float(np.bincount(rows.y, weights).max() / weights.sum()),
        "per_class": _summarize_classes(confusion, classes),
        "confusion": confusion.tolist(),
    }
    if policy.point.rate:
        results["guarantee"] = check_guarantee(policy, rows, classes, subgroups)
    return results


def compute_break_even_cost(policy: Policy, calibration: LabeledScores) -> float | None:
    """Return the abstention cost above which the most confident 5% of rows are worth answering.

    It is a value of `d`, or with a cost matrix a review cost in the same units. Rows that a guard
    rejects are never answered, so they are excluded. None for regression, or if no row passes.
    """
    decisions = policy.decide(calibration.scores)
    passed = compute_passed_mask(decisions)
    if decisions.probabilities is None or not passed.any():
        return None
    costs = 1 - decisions.confidence if policy.cost_matrix is None else -decisions.score
    weights = calibration.get_weights()[passed]
    return float(np.quantile(costs[passed], 0.05, method="inverted_cdf", weights=weights))


def sweep_operating_points(
    policy: Policy, calibration: LabeledScores, test: LabeledScores, metadata: ScoreMetadata
) -> Json:
    """Return the results of other costs and coverages: fitted on `calibration`, measured on `test`.

    "asked" is the cost or the coverage. Under `costs`, every entry keeps the policy's cost matrix,
    and the costs that vary are review costs in its units; "cost_name" says which.
    """
    point = policy.point
    base = OperatingPoint(label_noise=point.label_noise, positive=point.positive)

    @cache
    def fit_band(band: int) -> Policy:
        d = metadata.band_costs[band] if band else None
        ranked = fit_ranking(metadata, replace(base, d=d), calibration)
        return replace(ranked, cost_matrix=policy.cost_matrix)

    def evaluate_cost(cost: float) -> Json:
        if point.costs:
            ranked = replace(
                fit_band(0), point=replace(point, costs={**point.costs, "review": cost})
            )
        else:
            ranked = replace(fit_band(select_band(metadata, cost)), point=replace(base, d=cost))
        fitted = fit_cost_threshold(ranked, calibration, cost)
        return {"asked": cost, **compute_summary_metrics(fitted, test)}

    def evaluate_coverage(coverage: float) -> Json:
        ranked = replace(fit_band(0), point=point) if point.costs else fit_band(0)
        fitted = fit_coverage_threshold(
            ranked, calibration, coverage, metadata.guard_rejection_rate
        )
        return {"asked": coverage, **compute_summary_metrics(fitted, test)}

    if point.costs:
        scale = point.costs["review"] or 0.1 * float(np.max(policy.cost_matrix or 1))
        costs = sorted({float(f"{scale * multiple:.12g}") for multiple in _SWEEP_REVIEW_MULTIPLES})
    else:
        costs = sorted({*_SWEEP_COSTS, *metadata.band_costs}) if metadata.classes else []
    return {
        "cost_name": "review" if point.costs else "d",
        "costs": [evaluate_cost(cost) for cost in costs],
        "coverages": [evaluate_coverage(coverage) for coverage in _SWEEP_COVERAGES],
    }
