import numpy as np
import pytest
from support.keras_models import compute_ranking_gain, fit_model, to_tensor
from support.synthetic import make_backbone

from keras_risan.models.gambler import DeepGamblers
from keras_risan.utils.errors import RisanError


@pytest.mark.parametrize(
    ("epoch", "expected_probability"), [(99, 0.4 / 0.78), (100, 0.4 + 0.22 / 2.2)]
)
def test_loss_matches_hand_values_during_and_after_the_warmup(epoch, expected_probability):
    model = DeepGamblers(make_backbone(), classes=3)
    model.set_progress(epoch, 300)
    heads = {
        "logits": to_tensor(np.log([[0.3, 0.4, 0.08]])),
        "abstain_logit": to_tensor(np.log([0.22])),
    }
    loss = model.objective(to_tensor([1], "int32"), heads, to_tensor([1]), True)
    assert float(loss) == pytest.approx(-np.log(expected_probability), rel=1e-5)


def test_abstention_probability_ranks_errors():
    assert compute_ranking_gain(fit_model(DeepGamblers(make_backbone()), epochs=9)) < 0.7


@pytest.mark.parametrize("name", ["payoff", "warmup"])
def test_invalid_arguments_are_named(name):
    with pytest.raises(RisanError, match=name):
        DeepGamblers(make_backbone(), **{name: 1.0})
