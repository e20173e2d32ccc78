import numpy as np
import pytest
from scipy.special import expit, logit

from keras_risan import losses
from keras_risan.predictors.tabular.heads import compute_heads
from keras_risan.training.tabular.head_fitting import (
    compute_double_sigmoid,
    fit_heads,
    select_members,
)


@pytest.fixture(scope="module")
def members():
    """Return the labels, and logits of which "first" and "second" sum to the true log-odds."""
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(0, 1.5, (3, 20_000))
    y = (rng.random(len(first)) < expit(first + second)).astype(int)
    values = {"first": first, "second": second / 2, "noise": noise, "copy": first}
    return {name: np.column_stack([0 * value, value]) for name, value in values.items()}, y


def test_double_sigmoid_matches_the_keras_loss_and_its_own_differences():
    z, rho = np.linspace(-3, 3, 13), 0.7
    loss, z_slope, rho_slope = compute_double_sigmoid(z, rho, 0.2, 2.0)
    np.testing.assert_allclose(loss, losses.double_sigmoid(z, rho, 0.2, 2.0), atol=1e-6)
    for slope, arguments in ((z_slope, (z + 1e-6, rho)), (rho_slope, (z, rho + 1e-6))):
        difference = compute_double_sigmoid(*arguments, 0.2, 2.0)[0] - loss
        np.testing.assert_allclose(slope, difference / 1e-6, atol=1e-4)


def test_auxiliary_head_recovers_the_true_weights(members):
    logits, y = members
    heads = fit_heads([logits[name] for name in ("first", "second", "noise")], y, [0.1])
    np.testing.assert_allclose(heads["auxiliary_weights"], [1, 2, 0], atol=0.08)


@pytest.mark.parametrize("cost", [0.05, 0.2, 0.4])
def test_native_rule_is_as_cheap_as_chows_rule_on_the_true_posterior(members, cost):
    logits, y = members
    logits = [logits["first"], logits["second"]]
    outputs = compute_heads(np, logits, fit_heads(logits, y, [cost]))
    log_odds = logits[0][:, 1] + 2 * logits[1][:, 1]
    risk = np.where(outputs["margin"][:, 0] > 0, (outputs["f"] > 0) != y, cost).mean()
    optimum = np.where(np.abs(log_odds) > logit(1 - cost), (log_odds > 0) != y, cost).mean()
    assert risk < 1.02 * optimum


def test_selection_drops_noise_and_one_of_two_equal_members(members):
    assert set(select_members(*members, 0.001)) in ({"first", "second"}, {"copy", "second"})


def test_rows_with_non_finite_logits_are_ignored(members):
    logits, y = members[0]["first"].copy(), members[1]
    logits[0] = np.nan
    assert fit_heads([logits], y, [0.1])["auxiliary_weights"][0] == pytest.approx(0.74, abs=0.1)
