import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_risan import metrics

tied_rows = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 3)), min_size=1, max_size=30)


def test_areas_match_hand_computed_values():
    losses, confidence = [0, 1, 0, 0], [4, 3, 2, 1]
    assert metrics.aurc(losses, confidence) == pytest.approx(0.270833, abs=1e-6)
    assert metrics.excess_aurc(losses, confidence) == pytest.approx(0.208333, abs=1e-6)
    assert metrics.augrc(losses, confidence) == pytest.approx(0.15625)
    risks = metrics.risk_coverage_curve(losses, confidence)[1]
    np.testing.assert_allclose(risks, [0, 1 / 2, 1 / 3, 1 / 4])


def test_rates_match_hand_computed_values():
    losses, abstain = [0, 1, 1, 0], [False, False, True, False]
    assert metrics.coverage(abstain) == 0.75
    assert metrics.selective_risk(losses, abstain) == pytest.approx(1 / 3)
    assert metrics.cost_risk(losses, abstain, 0.2) == pytest.approx(0.3)
    assert metrics.selective_risk(losses, [True] * 4) is None


def test_integer_weights_equal_repeated_rows():
    losses, abstain, confidence = np.array([[0, 1, 1, 0], [0, 0, 1, 0], [4, 3, 1, 2]])
    weights = np.array([3, 1, 2, 5])
    repeated_losses, repeated_abstain, repeated_confidence = (
        np.repeat(values, weights) for values in (losses, abstain, confidence)
    )
    assert metrics.coverage(abstain, weights) == pytest.approx(metrics.coverage(repeated_abstain))
    assert metrics.selective_risk(losses, abstain, weights) == pytest.approx(1 / 9)
    assert metrics.cost_risk(losses, abstain, 0.2, weights) == pytest.approx(1.4 / 11)
    assert metrics.augrc(losses, confidence, weights) == pytest.approx(
        metrics.augrc(repeated_losses, repeated_confidence)
    )
    assert metrics.risk_at_coverage(losses, confidence, [4 / 11], weights) == pytest.approx([0.25])


@given(tied_rows, st.randoms(use_true_random=False))
def test_tied_scores_are_invariant_to_row_order(rows, random):
    shuffled = random.sample(rows, len(rows))
    for metric in (metrics.aurc, metrics.augrc, metrics.risk_coverage_curve):
        np.testing.assert_allclose(metric(*np.transpose(rows)), metric(*np.transpose(shuffled)))


@given(tied_rows)
def test_areas_are_bounded(rows):
    losses, confidence = np.transpose(rows)
    upper_bound = min(0.5, metrics.aurc(losses, confidence)) + 1e-12
    assert 0 <= metrics.augrc(losses, confidence) <= upper_bound
    assert metrics.excess_aurc(losses, confidence) >= -1e-12
