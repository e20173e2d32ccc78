import numpy as np
import pytest
from support.messages import encode_texts, make_messages

from keras_risan.predictors.tabular.text_vocabulary import Vocabulary

SLOTS = encode_texts(make_messages(200)["message"])
VOCABULARY = Vocabulary.fit(SLOTS, 10_000)


def test_fully_known_text_has_unit_norm():
    slots = encode_texts(["refund my invoice"] * 2)
    matrix, known_share = Vocabulary.fit(slots, 1_000).compute_sparse_matrix(slots)
    assert np.linalg.norm(matrix.toarray(), axis=1) == pytest.approx([1, 1])
    assert known_share.tolist() == [1, 1]


def test_ngrams_of_a_single_row_are_not_stored():
    vocabulary = Vocabulary.fit(encode_texts(["hello", "hello", "ЖЮЯ"]), 1_000)
    assert vocabulary.compute_sparse_matrix(encode_texts(["ЖЮЯ"]))[0].nnz == 1  # The space.


def test_vocabulary_respects_max_size():
    assert 250 < len(Vocabulary.fit(SLOTS, 500).hashes) <= 500 + 3


def test_unknown_words_lower_the_norm():
    slots = encode_texts(["refund please", "refund please zzqx vvkj"])
    matrix, known_share = VOCABULARY.compute_sparse_matrix(slots)
    norms = np.linalg.norm(matrix.toarray(), axis=1)
    assert norms[1] < 0.8 * norms[0]
    assert known_share[1] < 0.6 < known_share[0]


def test_leave_one_out_share_matches_that_of_new_rows():
    rng = np.random.default_rng(0)
    slots = encode_texts("".join(rng.choice(list("abcdefgh"), 30)) for _ in range(600))
    vocabulary = Vocabulary.fit(slots[:300], 100_000)
    expected = vocabulary.compute_sparse_matrix(slots[300:])[1].mean()
    assert vocabulary.compute_sparse_matrix(slots[:300])[1].mean() > expected + 0.08
    actual = vocabulary.compute_sparse_matrix(slots[:300], leave_one_out=True)[1].mean()
    assert actual == pytest.approx(expected, abs=0.03)


def test_features_are_exactly_independent_of_other_rows():
    alone = VOCABULARY.compute_sparse_matrix(SLOTS[:1])[0].toarray()
    np.testing.assert_array_equal(VOCABULARY.compute_sparse_matrix(SLOTS)[0].toarray()[:1], alone)
