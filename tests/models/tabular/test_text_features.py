import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from support.messages import UNICODE_TEXTS, encode_texts

from keras_risan.models.tabular.text_features import TextFeatures
from keras_risan.predictors.tabular.text_ngrams import hash_ngrams, to_code_points


@settings(max_examples=10)
@given(st.lists(UNICODE_TEXTS, min_size=4, max_size=4))
def test_keras_hashes_equal_numpy_hashes(texts):
    code_points = to_code_points(encode_texts(texts))
    actual = hash_ngrams(ops.convert_to_tensor(code_points), ops)
    for hashes, expected in zip(actual, hash_ngrams(code_points), strict=True):
        np.testing.assert_array_equal(ops.convert_to_numpy(hashes), expected)


def test_similar_texts_have_similar_features():
    slots = encode_texts(["refund my invoice", "Refund the invoices", "where is our parcel"])
    features = ops.convert_to_numpy(TextFeatures()(slots))
    assert np.linalg.norm(features, axis=1) == pytest.approx(8)
    assert features[0] @ features[1] > 3 * features[0] @ features[2]


def test_saved_layer_gives_the_same_features():
    slots = encode_texts(["中文 text", None])
    model = keras.Sequential([keras.Input((128,)), TextFeatures(64)])
    model.save("model.keras")
    actual = keras.saving.load_model("model.keras").predict_on_batch(slots)
    assert actual.shape == (2, 128)
    np.testing.assert_allclose(actual, model(slots), atol=1e-6, equal_nan=False)
