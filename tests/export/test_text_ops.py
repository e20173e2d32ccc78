import numpy as np
import pandas as pd
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support.messages import UNICODE_TEXTS, encode_texts

from keras_risan.export import text_ops
from keras_risan.inputs.table.text import TextColumn, decode_text


@settings(max_examples=100)
@given(st.lists(UNICODE_TEXTS, min_size=1, max_size=8))
def test_graph_encoding_equals_numpy_encoding(texts):
    cells = tf.constant([[text, text] for text in texts])
    expected = np.hstack([encode_texts(texts, 128), encode_texts(texts, 160)])
    np.testing.assert_array_equal(text_ops.encode_texts(cells, [128, 160]), expected)


def test_encodings_agree_on_every_code_point():
    characters = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    texts = [characters[start : start + 128] for start in range(0, len(characters), 128)]
    actual = text_ops.encode_texts(tf.constant(texts)[:, None], [128])
    np.testing.assert_array_equal(actual, encode_texts(texts))


@given(st.binary(max_size=20))
def test_encodings_agree_on_invalid_utf8(data):
    expected = TextColumn("message").encode(pd.Series([data], dtype=object))
    np.testing.assert_array_equal(text_ops.encode_texts(tf.constant([[data]]), [128]), expected)


@given(UNICODE_TEXTS)
def test_graph_decoding_equals_numpy_decoding(text):
    slots = encode_texts([text])
    assert text_ops.decode_texts(slots)[0].numpy().decode() == decode_text(slots[0])
