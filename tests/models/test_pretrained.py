import keras
import numpy as np
import pytest
from support.synthetic import make_patch_images

from keras_risan.models.pretrained import build_pretrained_backbone, get_default_image_size
from keras_risan.utils.errors import RisanError

keras_hub = pytest.importorskip("keras_hub")
IMAGES = make_patch_images(2)[0]


def test_convolutional_preset_receives_imagenet_normalized_pixels():
    preset = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    preset.save_to_preset("preset")
    actual = build_pretrained_backbone("./preset", (32, 32, 3), 32)(IMAGES)
    normalized = (IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(actual, np.mean(preset(normalized), axis=(1, 2)), atol=1e-4)


def test_transformer_preset_with_any_input_key_takes_gray_images_of_another_size():
    preset = keras_hub.models.DINOV3Backbone(16, 1, 8, 2, 16, image_shape=(32, 32, 3))
    assert list(preset.input) != ["images"]
    preset.save_to_preset("dinov3")
    backbone = build_pretrained_backbone("./dinov3", (32, 32, 1), 40)
    assert backbone(keras.ops.cast(IMAGES[..., :1], "float32")).shape == (2, 16)


def test_unknown_preset_is_named():
    with pytest.raises(RisanError, match=r"`backbone='\./absent'`"):
        build_pretrained_backbone("./absent", (32, 32, 3), 32)


def test_default_image_size_depends_on_the_preset():
    assert [get_default_image_size(name) for name in ("resnet18", "other")] == [160, 224]
