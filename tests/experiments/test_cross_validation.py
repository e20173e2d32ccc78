import keras
import numpy as np
from support.synthetic import make_logistic_data

from keras_risan.experiments.cross_validation import fit_constant_band_networks, run_repetition
from keras_risan.training.paper_recipes import PAPER_RECIPES


class SameForEachMember(keras.initializers.RandomUniform):
    def __call__(self, shape, dtype=None):
        return np.broadcast_to(np.random.default_rng(0).uniform(-0.2, 0.3, shape[1:]), shape)


def test_each_member_equals_its_separate_fit(monkeypatch):
    monkeypatch.setattr(keras.initializers, "RandomUniform", SameForEachMember)
    x, y, _ = make_logistic_data(200)
    indices, costs = [np.arange(100), np.arange(90, 200)], [0.1, 0.4]
    recipe = PAPER_RECIPES["ilpd"].with_overrides({"epochs": 3, "dropout": 0.0, "widths": (8, 8)})
    model = fit_constant_band_networks(x, y, indices, costs, recipe, 0)
    actual = model.compute_outputs(np.stack([x, x], axis=1))
    expected = fit_constant_band_networks(x, y, indices[1:], costs[1:], recipe, 0).compute_outputs(
        x
    )
    for head in ("f", "rho"):
        np.testing.assert_allclose(actual[head][:, 1], expected[head], atol=1e-3)


def test_ilpd_recipe_shifts_f_toward_the_majority_class_of_each_member():
    x = np.random.default_rng(0).normal(size=(200, 2)).astype("float32")
    y = np.repeat([0, 1, 0, 1], [75, 25, 25, 75])
    recipe = PAPER_RECIPES["ilpd"].with_overrides({"epochs": 10, "widths": (8,)})
    model = fit_constant_band_networks(x, y, np.split(np.arange(200), 2), [0.4, 0.4], recipe, 0)
    positive_rates = (model.compute_outputs(np.stack([x, x], axis=1))["f"] > 0).mean(axis=0)
    assert positive_rates[0] < 0.2
    assert positive_rates[1] > 0.8


def test_constant_band_rejects_less_as_the_cost_rises(small_table):
    options = {"method": "risan-const", "recipe": "paper"}
    rejected = run_repetition(small_table, options, [0.05, 0.45])["rejected"]
    assert rejected[0] > rejected[1] + 0.3
