import numpy as np
import pytest
from scipy.special import softmax
from support.keras_models import X
from support.synthetic import make_backbone

from keras_risan.models.mc_dropout import MCDropout


@pytest.mark.parametrize("regression", [False, True])
def test_variance_equals_that_of_explicit_dropout_passes(regression):
    model = MCDropout(make_backbone(), rate=0.3, passes=20, regression=regression)
    actual = model.predict(X[:10])["variance"]
    kernel, bias = model.head.get_weights()
    masks = np.random.RandomState(0).random((20, 1, 16)) >= 0.3
    logits = (np.asarray(model.backbone(X[:10])) * masks / 0.7) @ kernel + bias
    samples = logits if regression else softmax(logits, axis=-1)
    np.testing.assert_allclose(actual, samples[..., 0].var(axis=0), rtol=1e-3)
