import numpy as np
import pytest
from support.messages import encode_texts, make_messages

from keras_risan.predictors.tabular.text_vocabulary import Vocabulary
from keras_risan.training.tabular.text_sgd import fit_sparse_classifier


def compute_test_accuracy(texts, y, class_count):
    slots = encode_texts(texts)
    matrix = Vocabulary.fit(slots, 10_000).compute_sparse_matrix(slots)[0]
    weights = fit_sparse_classifier(matrix, y, np.arange(100, len(y)), class_count, 1.0, 0)
    assert np.abs(weights).max() < 100
    return np.mean((matrix[:100] @ weights).argmax(axis=1) == y[:100])


@pytest.mark.parametrize("class_count", [3, 5], ids=["all_classes", "absent_classes"])
def test_keywords_are_learned(class_count):
    frame = make_messages(400)
    assert (
        compute_test_accuracy(frame["message"], frame["topic"].factorize()[0], class_count) > 0.97
    )


def test_nearly_identical_rows_do_not_diverge():
    y = np.random.default_rng(0).integers(0, 2, 2_500)
    template = "the nightly job on the primary database has finished with status "
    assert compute_test_accuracy([template + ("ok", "no")[label] for label in y], y, 2) == 1
