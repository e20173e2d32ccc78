"""Whether `per` makes a 5% `max_error` hold in every subgroup at once, on simulated scores.

Four sites of unequal size share one model, which is overconfident in three of them, and more so
when it answers class 1. A draw is broken if the expected error per answered row exceeds the rate in
any subgroup. The last line is how often the report marks a subgroup as worse when none is.
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy.special import expit

from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores, ScoreMetadata, Scores
from keras_risan.selection.subgroup_metrics import find_worse_subgroups
from keras_risan.selection.subgroups import MISSING_LABEL, OTHER_LABEL, Subgrouping

RATE, DELTA = 0.05, 0.05
CERTIFICATION_ROWS, REFERENCE_ROWS, FRESH_ROWS = 6_000, 2_000, 60_000
SITE_SHARES, SITE_RELIABILITIES = [0.5, 0.25, 0.15, 0.1], np.array([1.0, 0.8, 0.65, 0.5])
SITES = Subgrouping("site", 0, [0.5, 1.5, 2.5], [*"abcd", OTHER_LABEL, MISSING_LABEL])
METADATA = ScoreMetadata([0, 1], "blend")


def draw_rows(row_count: int, seed: int) -> tuple[LabeledScores, np.ndarray]:
    """Return labeled scores, and each row's true probability of class 1."""
    rng = np.random.default_rng(seed)
    sites = rng.choice(len(SITE_SHARES), row_count, p=SITE_SHARES)
    half = (2.5 * rng.normal(size=row_count)).astype("float32")
    posterior = expit(2 * half * SITE_RELIABILITIES[sites] * np.where(half > 0, 0.8, 1))
    scores = Scores(np.column_stack([-half, half]), np.abs(half)[:, None], subgroups=sites[:, None])
    y = (rng.random(row_count) < posterior).astype(int)
    return LabeledScores(scores, y, np.arange(row_count)), posterior


def simulate_guarantees(draw_count: int) -> None:
    fresh, posterior = draw_rows(FRESH_ROWS, 10**6)
    for per in (None, "site", "class"):
        point, outcomes = OperatingPoint(max_error=RATE, delta=DELTA, per=per), []
        for seed in range(draw_count):
            reference = draw_rows(REFERENCE_ROWS, draw_count + seed)[0]
            rows = draw_rows(CERTIFICATION_ROWS, seed)[0]
            decisions = fit_policy(METADATA, point, reference, rows, [SITES]).decide(fresh.scores)
            is_answered = ~decisions.abstain
            errors = np.where(decisions.guess == 1, 1 - posterior, posterior)
            holds = [
                (np.bincount(codes, (errors - RATE) * is_answered) <= 0).all()
                for codes in (fresh.scores.subgroups[:, 0], decisions.guess)
            ]
            outcomes.append([*holds, is_answered.mean()])
        by_site, by_class, coverage = np.mean(outcomes, axis=0)
        print(
            f"per={per}: every site holds in {by_site:.1%}, every class in {by_class:.1%}; "
            f"mean coverage {coverage:.3f}",
            flush=True,
        )


def simulate_false_reports(draw_count: int, column_count: int = 10) -> None:
    report_count = 0
    for seed in range(draw_count):
        rows = draw_rows(REFERENCE_ROWS, seed)[0]
        codes = np.random.default_rng([seed, 1]).integers(0, 4, (len(rows), column_count))
        rows = replace(rows, scores=replace(rows.scores, subgroups=codes))
        report_count += bool(find_worse_subgroups(Policy(), rows, [SITES] * column_count))
    print(f"{4 * column_count} unrelated subgroups: reported in {report_count / draw_count:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    simulate_guarantees(arguments.draws)
    simulate_false_reports(5 * arguments.draws)
