import numpy as np
import pytest
from keras import layers
from support.synthetic import make_backbone, make_patch_images

from keras_risan.models.backbones import small_cnn
from keras_risan.models.folding import optimize_for_inference
from keras_risan.models.inference import list_layers
from keras_risan.models.risan import RISAN

IMAGES = make_patch_images(8)[0]


@pytest.mark.parametrize("residual", [False, True])
def test_folding_batch_norm_preserves_every_output_including_the_embedding(residual):
    model = RISAN(small_cnn(IMAGES, (4, 8), residual), mirror=True)
    model(IMAGES, training=True)
    folded = optimize_for_inference(model)
    assert not any(isinstance(layer, layers.BatchNormalization) for layer in list_layers(folded))
    actual, expected = folded.compute_outputs(IMAGES), model.compute_outputs(IMAGES)
    assert expected["embedding"].shape == (8, 12)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-4)


def test_float32_model_without_convolutions_is_not_copied():
    model = RISAN(make_backbone())
    assert optimize_for_inference(model) is model
