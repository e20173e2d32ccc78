import numpy as np
import pytest
from support.keras_models import compute_ranking_gain, fit_model
from support.synthetic import make_backbone

from keras_risan.models.dac import DAC


def test_controller_reaches_the_target_coverage():
    model = fit_model(DAC(make_backbone(), coverage=0.7), epochs=25, batch_size=64)
    assert np.mean(model.history.history["coverage"][-10:]) == pytest.approx(0.7, abs=0.1)
    assert compute_ranking_gain(model) < 0.7


def test_alpha_ramps_to_one_without_a_target_coverage():
    assert float(fit_model(DAC(make_backbone()), epochs=3).alpha.numpy()) == pytest.approx(1)
