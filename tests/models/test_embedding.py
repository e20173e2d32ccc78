import keras
import numpy as np
from support.keras_models import X
from support.synthetic import make_backbone, make_patch_images

from keras_risan.models.backbones import mlp, small_cnn, vgg16
from keras_risan.models.embedding import format_block_output_name
from keras_risan.models.layers.table_features import TableFeatures
from keras_risan.models.softmax import SoftmaxResponse

IMAGES = make_patch_images(6)[0]


def normalize_rows(values):
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def test_small_cnn_contributes_each_block_at_unit_length():
    backbone = small_cnn(IMAGES, (4, 6, 6))
    embedding = SoftmaxResponse(backbone).compute_scores(IMAGES).embedding
    blocks = np.split(embedding, [4, 10], axis=1)
    np.testing.assert_allclose([np.linalg.norm(block, axis=1) for block in blocks], 1, atol=1e-5)
    np.testing.assert_allclose(blocks[-1], normalize_rows(np.asarray(backbone(IMAGES))), atol=1e-5)


def test_vgg16_contributes_its_five_blocks():
    embedding = SoftmaxResponse(vgg16(IMAGES, 1 / 16)).compute_scores(IMAGES).embedding
    assert embedding.shape == (6, 4 + 8 + 16 + 32 + 32)


def test_user_backbone_contributes_its_features():
    model = SoftmaxResponse(make_backbone())
    expected = normalize_rows(np.asarray(model.backbone(X[:9])))
    np.testing.assert_allclose(model.compute_scores(X[:9]).embedding, expected, atol=1e-5)


def test_frozen_backbone_contributes_its_features_before_standardization():
    frozen = keras.layers.GlobalAveragePooling2D(name=format_block_output_name("frozen"))
    features = IMAGES.mean(axis=(1, 2))
    preprocessing = keras.Sequential(
        [keras.Input((32, 32, 3)), frozen, TableFeatures.fit(features)]
    )
    model = SoftmaxResponse(mlp((4,), members=2), members=2, preprocessing=preprocessing)
    np.testing.assert_allclose(
        model.compute_scores(IMAGES).embedding, normalize_rows(features), 1e-5
    )


def test_table_model_has_no_embedding():
    model = SoftmaxResponse(mlp((4,)), preprocessing=TableFeatures.fit(X))
    assert model.compute_scores(X[:9]).embedding is None
