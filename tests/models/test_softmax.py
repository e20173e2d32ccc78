import numpy as np
import pytest
from scipy.special import softmax
from support.keras_models import to_tensor
from support.synthetic import make_backbone

from keras_risan.models.softmax import SoftmaxResponse
from keras_risan.utils.errors import RisanError

LOGITS = np.random.default_rng(0).normal(size=(50, 4)) * 2
P = np.sort(softmax(LOGITS, axis=1))


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        ("response", 9 * (1 - P[:, -1]) / P[:, -1]),
        ("entropy", -(P * np.log(P)).sum(axis=1)),
        ("margin", 1 - P[:, -1] + P[:, -2]),
    ],
)
def test_margin_is_the_negative_log_of_the_uncertainty_formula(score, expected):
    model = SoftmaxResponse(make_backbone(), score=score, classes=4)
    margin = np.asarray(model.margin({"logits": to_tensor(LOGITS)}))
    np.testing.assert_allclose(np.exp(-margin[:, 0]), expected, rtol=1e-3)


@pytest.mark.parametrize("options", [{"score": "energy"}, {"d": 1.0}])
def test_invalid_arguments_are_named(options):
    with pytest.raises(RisanError, match=next(iter(options))):
        SoftmaxResponse(make_backbone(), **options)
