import json

import numpy as np
import pytest
from support.selection import draw_labeled_scores, make_labeled_scores, make_metadata

from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy

REFERENCE, ROWS = draw_labeled_scores(300, 1), draw_labeled_scores(1000, 2)


def recalibrate(previous, rows=ROWS, **fields):
    policy = fit_policy(make_metadata(), OperatingPoint(**fields), REFERENCE, rows, (), previous)
    return Policy.from_json(json.loads(json.dumps(policy.to_json())))


def get_counts(policy):
    return policy.certificate["attempt_count"], policy.certificate["joint_delta"]


def test_each_new_rate_on_the_same_rows_adds_its_delta():
    policy = None
    for rate in (0.1, 0.08, 0.06):
        policy = recalibrate(policy, max_error=rate)
    assert get_counts(policy) == (3, pytest.approx(0.15))


def test_repeating_a_request_costs_nothing():
    assert get_counts(recalibrate(recalibrate(None, max_error=0.1), max_error=0.1)) == (1, 0.05)


def test_each_request_adds_its_own_delta():
    policy = recalibrate(recalibrate(None, max_error=0.1, delta=0.2), max_error=0.1, delta=0.01)
    assert get_counts(policy) == (2, 0.21)


def test_attempts_survive_a_policy_without_a_guarantee():
    policy = recalibrate(recalibrate(None, max_error=0.1), d=0.1)
    assert get_counts(recalibrate(policy, max_error=0.08))[0] == 2


def test_dropping_some_rows_does_not_reset_the_count():
    policy = recalibrate(recalibrate(None, max_error=0.1), ROWS[200:], max_error=0.1)
    assert get_counts(policy)[0] == 2


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_fresh_rows_restore_the_stated_confidence(decimals):
    policy = None
    for seed in (3, 4):
        rows = draw_labeled_scores(1000, seed)
        rows = make_labeled_scores(np.round(2 * rows.scores.logits[:, 1], decimals), rows.y)
        policy = recalibrate(policy, rows, max_error=0.1)
    assert get_counts(policy) == (1, 0.05)
