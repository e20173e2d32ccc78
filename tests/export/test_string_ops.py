import sys
import unicodedata

import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keras_risan.export import string_ops
from keras_risan.inputs.table.cells import fold_text, normalize_text

CHARACTERS = st.one_of(
    st.characters(codec="utf-8"),
    st.characters(categories=["Mn", "Mc", "Zs", "Cc"]),
    st.sampled_from("aZ.0 1-ßẞİΣς…\u0345\ufeff"),
)


def apply_graph(function, texts):
    return [text.decode() for text in function(tf.constant(texts, tf.string)).numpy()]


def test_every_code_point_folds_as_in_python():
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF]
    texts = ["".join(characters[start : start + 64]) for start in range(0, len(characters), 64)]
    assert apply_graph(string_ops.fold_text, texts) == [fold_text(text) for text in texts]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text(CHARACTERS, max_size=8), max_size=8))
@example(
    ["50 µg", "20 m²", "Nº 1", "\uff21\uff22\uff23", "ｶﾅ", "Acme™", "other…", "กำ", "1.00.", "한글"]
)
@example(["a\u0301", "\u0323a", "a\u0301\u0323", "\u03b1\u0345\u0301", ""])
def test_normalization_equals_python_for_any_text(texts):
    expected = [unicodedata.normalize("NFD", normalize_text(text)) for text in texts]
    assert apply_graph(string_ops.normalize_text, texts) == expected


def test_words_are_found_by_their_normalized_form():
    texts = tf.constant(["STRASSE", " I\u0302le ", "other", b"\xff"])
    assert string_ops.find_words(texts, ["île", "strasse"]).numpy().tolist() == [1, 0, 2, 2]
