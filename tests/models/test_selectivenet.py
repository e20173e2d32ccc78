import pytest
from keras import layers
from support.keras_models import compute_ranking_gain, fit_model
from support.synthetic import make_backbone

from keras_risan.models.selectivenet import SelectiveNet


def test_selection_head_meets_the_coverage_and_ranks_errors():
    model = fit_model(SelectiveNet(make_backbone(), coverage=0.7, auxiliary=False))
    assert model.history.history["coverage"][-1] == pytest.approx(0.7, abs=0.1)
    assert compute_ranking_gain(model) < 0.7


@pytest.mark.parametrize(("rejection_dropout", "expected"), [(0.0, []), (None, [0.5])])
def test_selection_head_has_its_own_dropout_rate(rejection_dropout, expected):
    options = {"hidden": (8,), "head_dropout": 0.5, "rejection_dropout": rejection_dropout}
    model = SelectiveNet(make_backbone(), **options)
    model.build((None, 2))
    trunk_rates, selection_rates = (
        [layer.rate for layer in head.layers if isinstance(layer, layers.Dropout)]
        for head in (model.trunk, model.g_trunk)
    )
    assert (trunk_rates, selection_rates) == ([0.5], expected)
