import numpy as np
import pytest
from support.selection import (
    draw_labeled_scores,
    make_metadata,
    make_scores,
    sample_spot_checks,
)

from keras_risan.selection.assumptions import (
    check_guarantee,
    detect_selection_bias,
    require_unrefuted_guarantee,
)
from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.utils.errors import GuaranteeError

HELD_OUT, NEW = draw_labeled_scores(600, 1), draw_labeled_scores(3000, 2)
POLICY = fit_policy(make_metadata(), OperatingPoint(coverage=0.7), HELD_OUT)
ABSTAIN = POLICY.decide(NEW.scores).abstain
GUARANTEE = fit_policy(make_metadata(), OperatingPoint(max_error=0.05), draw_labeled_scores(4000))


@pytest.mark.parametrize(
    "mask",
    [
        ABSTAIN,
        ABSTAIN & (np.arange(3000) < 100),
        ~ABSTAIN,
        ABSTAIN | (np.arange(3000) % 20 == 0),
        ABSTAIN | (np.arange(3000) % 6 == 0),
        POLICY.decide(NEW.scores).guess == 1,
    ],
    ids=["abstained", "few abstained", "answered", "5% spot check", "17% spot check", "one class"],
)
def test_rows_selected_by_decisions_are_detected(mask):
    assert "the model" in detect_selection_bias(POLICY, HELD_OUT.scores, NEW.scores[mask])


@pytest.mark.parametrize("slope", [0.8, 2.5, 6])
@pytest.mark.parametrize("row_count", [20, 300, 20_000])
def test_random_and_drifted_samples_are_not_flagged(slope, row_count):
    scores = draw_labeled_scores(row_count, 3, slope).scores
    assert detect_selection_bias(POLICY, HELD_OUT.scores, scores) is None


def test_policy_that_never_abstains_detects_no_selection():
    policy = fit_policy(make_metadata(), OperatingPoint(coverage=1), HELD_OUT)
    assert detect_selection_bias(policy, HELD_OUT.scores, make_scores([-1, 2] * 50)) is None


def test_guarantee_refuted_by_held_out_rows_raises():
    require_unrefuted_guarantee(GUARANTEE, NEW, [0, 1])
    noisy = NEW[np.arange(3000)]
    noisy.y[::10] ^= 1
    with pytest.raises(
        GuaranteeError, match=r"`max_error=0.05` is refuted: held-out rows give 1\d"
    ):
        require_unrefuted_guarantee(GUARANTEE, noisy, [0, 1])


def test_miss_rate_from_spot_checks_matches_the_fully_labeled_rate():
    rows = draw_labeled_scores(100_000, 5)
    policy = fit_policy(make_metadata(), OperatingPoint(max_miss=0.03, positive=1), NEW)
    actual = check_guarantee(policy, sample_spot_checks(policy, rows, 0.1), [0, 1])["rate"]
    assert actual == pytest.approx(check_guarantee(policy, rows, [0, 1])["rate"], abs=0.006)


def test_verdict_is_unknown_without_answered_rows():
    rows = NEW[GUARANTEE.decide(NEW.scores).abstain]
    expected = {"errors": 0, "rows": 0, "rate": None, "verdict": "unknown"}
    assert check_guarantee(GUARANTEE, rows, [0, 1]) == expected
