"""Checks of a guarantee against held-out rows, and of the sampling that it assumes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_risan.selection.certification import get_cell_codes, get_cell_labels
from keras_risan.selection.policy import Decisions, Policy, compute_passed_mask
from keras_risan.selection.risk_control import RiskTest, compute_observed_rate
from keras_risan.selection.scores import LabeledScores, Scores
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.errors import GuaranteeError, format_option
from keras_risan.utils.types import Array, Json

_SELECTION_LEVEL = 0.001
# Drift changes the density of scores smoothly. Selection by decision makes it jump at the threshold.
_MAX_DENSITY_JUMP = 2.5
_MAX_WINDOW_SHARE = 0.15
_MAX_ODDS_SHIFT = 20.0


def _summarize_errors(is_error: Array, is_counted: Array, weights: Array) -> Json:
    rate = float(weights[is_error].sum() / weights[is_counted].sum()) if is_counted.any() else None
    return {"errors": int(is_error.sum()), "rows": int(is_counted.sum()), "rate": rate}


def check_guarantee(
    policy: Policy,
    rows: LabeledScores,
    classes: Sequence[Any],
    subgroups: Sequence[Subgrouping] = (),
) -> Json:
    """Return the counts, the estimated rate, and the verdict: "holds", "broken" or "unknown".

    With `per`, "subgroups" has the same for each answered class or subgroup. The guarantee is
    broken if any of them is, after a Bonferroni correction, and holds if all of them do.
    """
    point, rate = policy.point, compute_observed_rate(policy.point, classes)
    decisions, weights = policy.decide(rows.scores), rows.get_weights()
    is_error = (decisions.guess != rows.y) & ~decisions.abstain
    is_counted, codes = ~decisions.abstain, get_cell_codes(policy, rows, decisions.guess)
    if point.max_miss:
        is_counted = rows.y == point.get_positive_index(classes)
        is_error, codes = is_error & is_counted, np.where(is_counted, 0, -1)
    cells, results = np.unique(codes[is_counted]), []
    for cell in cells:
        mask = codes == cell
        test, sample = (
            RiskTest(rows.groups[mask], weights[mask]),
            (is_error[mask], is_counted[mask]),
        )
        verdict = test.check_risk_bound(*sample, rate, point.delta)
        if verdict == "broken":
            verdict = test.check_risk_bound(*sample, rate, point.delta / len(cells))
        results.append(_summarize_errors(*sample, weights[mask]) | {"verdict": verdict})
    verdicts = {result["verdict"] for result in results}
    verdict = "broken" if "broken" in verdicts else "holds" if verdicts == {"holds"} else "unknown"
    summary = _summarize_errors(is_error, is_counted, weights) | {"verdict": verdict}
    if point.per and (subgroups or policy.subgroup_index is None):
        labels = get_cell_labels(policy, classes, subgroups)
        summary["subgroups"] = [
            {"label": labels[cell], **result} for cell, result in zip(cells, results, strict=True)
        ]
    return summary


def require_unrefuted_guarantee(
    policy: Policy,
    rows: LabeledScores,
    classes: Sequence[Any] | None,
    subgroups: Sequence[Subgrouping] = (),
) -> None:
    """Raise `GuaranteeError` if the policy's guarantee must not be published.

    That is so if the held-out `rows` refute it, or if certification failed on errors that cluster
    in time. A policy without a guarantee passes.
    """
    if policy.certificate is None or classes is None:
        return
    request = format_option(policy.point.goals[0], policy.point.rate)
    if policy.certificate.get("time_dependent") and not policy.certificate["certified"]:
        raise GuaranteeError(
            f"{request} cannot be guaranteed: the error rate changes over time, and no threshold "
            "meets the rate in every period of the certification rows. Use `d` or `coverage`, and "
            "evaluate on recent rows regularly."
        )
    if not len(rows):
        return
    result = check_guarantee(policy, rows, classes, subgroups)
    if result["verdict"] == "broken":
        worst = next((r for r in result.get("subgroups", ()) if r["verdict"] == "broken"), result)
        scope = f" in {worst['label']!r}" if "label" in worst else ""
        raise GuaranteeError(
            f"{request} is refuted: held-out rows give {worst['rate']:.1%}{scope} "
            f"({worst['errors']:,} of {worst['rows']:,} rows). The certification rows do not "
            "represent them, so the guarantee is not published. Certify on a random sample of all "
            "recent rows."
        )


def _is_odds_ratio_beyond(counts: Sequence[int], expected: Sequence[int], limit: float) -> bool:
    """Return whether the odds of `counts` differ from those of `expected` by more than `limit`."""
    from scipy.stats import nchypergeom_fisher

    if not (sum(counts) and sum(expected)):
        return False
    shape = sum(counts) + sum(expected), counts[0] + expected[0], sum(counts)
    if shape[1] in (0, shape[0]):
        return False
    below = nchypergeom_fisher.cdf(counts[0], *shape, 1 / limit)
    above = nchypergeom_fisher.sf(counts[0] - 1, *shape, limit)
    return bool(min(below, above) < _SELECTION_LEVEL)


def _count_sides(is_answered: Array) -> list[int]:
    return [int(is_answered.sum()), int((~is_answered).sum())]


def _has_density_jump(reference: Decisions, new: Decisions) -> bool:
    """Return whether the new rows' share jumps between the scores on both sides of the threshold."""
    passed = compute_passed_mask(reference)
    answered = np.sort(reference.score[~reference.abstain])
    abstained = np.sort(reference.score[reference.abstain & passed])[::-1]
    size = min(len(answered), len(abstained), int(_MAX_WINDOW_SHARE * len(passed)))
    if not size:
        return False

    def count_window(decisions: Decisions) -> list[int]:
        above = ~decisions.abstain & (decisions.score <= answered[size - 1])
        below = decisions.abstain & (decisions.score >= abstained[size - 1])
        return [int(above.sum()), int(below.sum())]

    return _is_odds_ratio_beyond(count_window(new), count_window(reference), _MAX_DENSITY_JUMP)


def detect_selection_bias(policy: Policy, reference: Scores, new: Scores) -> str | None:
    """Return a description if the rows `new` were selected by `policy`'s decisions, or None.

    `reference` is an unselected held-out sample, such as the run's test rows.
    """
    expected, actual = policy.decide(reference), policy.decide(new)
    expected_counts = _count_sides(~expected.abstain[compute_passed_mask(expected)])
    counts = _count_sides(~actual.abstain[compute_passed_mask(actual)])
    limit = _MAX_DENSITY_JUMP if 0 in counts else _MAX_ODDS_SHIFT
    if _is_odds_ratio_beyond(counts, expected_counts, limit) or _has_density_jump(expected, actual):
        return (
            f"the model abstains on {actual.abstain.mean():.0%} of these {len(new):,} rows and on "
            f"{expected.abstain.mean():.0%} of its held-out rows, with a jump at its threshold"
        )
    if actual.probabilities is not None and len(guesses := np.unique(actual.guess)) == 1:
        expected_counts = _count_sides(expected.guess == guesses[0])
        if _is_odds_ratio_beyond([len(new), 0], expected_counts, _MAX_DENSITY_JUMP):
            return f"the model predicts the same class for all of these {len(new):,} rows"
    return None
