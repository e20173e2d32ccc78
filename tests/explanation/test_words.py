from keras_risan.explanation.words import MAX_OCCLUSIONS, find_occlusion_spans, rank_words


def get_words(text):
    return [[text[start:end] for start, end in spans] for spans in find_occlusion_spans(text)]


def test_every_occurrence_of_a_word_is_removed_together():
    assert get_words("Card? I can't find my card.") == [
        ["Card", "card"],
        ["I"],
        ["can't"],
        ["find"],
        ["my"],
    ]


def test_words_keep_their_vowel_signs():
    assert get_words("मेरा कार्ड।") == [["मेरा"], ["कार्ड"]]


def test_script_without_spaces_is_cut_into_character_pairs():
    assert get_words("我的visa退款。") == [["我的"], ["visa"], ["退款"]]


def test_long_document_is_cut_into_passages():
    text = " ".join(f"w{index}" for index in range(500))
    passages = get_words(text)
    assert len(passages) == MAX_OCCLUSIONS
    assert " ".join(passage for (passage,) in passages) == text


def test_rank_words_lists_positive_attributions_by_size():
    assert rank_words([("a", 0.5), ("b", -3.0), ("c", 2.0), ("d", 0.0)]) == ["c", "a"]
