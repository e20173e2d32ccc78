import numpy as np
import pytest
from support.messages import encode_texts

from keras_risan.predictors.tabular.text_ngrams import (
    NO_NGRAM,
    drop_repeats,
    hash_ngrams,
    to_code_points,
)


def get_ngram_sets(text):
    families = hash_ngrams(to_code_points(encode_texts([text])))
    return [set(hashes[0].tolist()) - {NO_NGRAM} for hashes in families]


def test_ngram_counts_match_a_hand_count():
    words, pairs, characters = get_ngram_sets("ab cd ef")
    assert len(words) == 3 + 3  # The first bigram marks the start of the text.
    assert len(pairs) == 3
    # " ab cd ef " has 7 distinct characters. Longer n-grams that start before it repeat shorter ones.
    assert len(characters) == 7 + 9 + 8 + 7 + 6


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Café", "cafe\u0301"),
        ("\uff23\uff21\uff32\uff24", "card"),
        ("ΛΌΓΟΣ", "λογος"),
        ("ПРИВЕТ", "привет"),
    ],
)
def test_case_width_and_accents_are_folded(first, second):
    assert get_ngram_sets(first) == get_ngram_sets(second)


@pytest.mark.parametrize(
    ("first", "second"), [("が", "か"), ("가", "고"), ("𠀀", "𠀁"), ("😀", "😡")]
)
def test_distinct_letters_of_other_scripts_stay_distinct(first, second):
    assert get_ngram_sets(first)[2] != get_ngram_sets(second)[2]


def test_word_hash_is_independent_of_its_context():
    assert get_ngram_sets("refund")[0] <= get_ngram_sets("refund, please")[0]
    assert len(get_ngram_sets("refund")[0] & get_ngram_sets("a (refund)")[0]) == 1


def test_stem_pairs_ignore_order_and_suffixes():
    assert get_ngram_sets("payments declined")[1] == get_ngram_sets("declining payment")[1]
    assert get_ngram_sets("payment declined")[1] != get_ngram_sets("payment pending")[1]


def test_drop_repeats_keeps_one_of_each_hash():
    result = drop_repeats(np.array([[5, 0, 5, NO_NGRAM, 0, 2**31 - 1]], "int32"))
    assert result[result != NO_NGRAM].tolist() == [0, 5, 2**31 - 1]
