import keras
import numpy as np
import pytest
import tensorflow as tf
from support.data_tables import assert_same_rows
from support.synthetic import make_blobs

from keras_risan.data.batches import collect_labels
from keras_risan.data.sources import iterate_input_batches, load_dataset
from keras_risan.utils.errors import RisanError

X, Y = make_blobs(60, 3)
slice_tensors = tf.data.Dataset.from_tensor_slices


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return X[10 * index : 10 * index + 10], Y[10 * index : 10 * index + 10]


SOURCES = {
    "PyDataset": Batches,
    "batched": lambda: slice_tensors((X, Y)).batch(7),
    "unbatched": lambda: slice_tensors((X, Y)),
    "one-hot with weights": lambda: slice_tensors((X, np.eye(3)[Y], np.ones(60))).batch(7),
}


@pytest.mark.parametrize("name", SOURCES)
def test_batched_source_is_read_like_arrays(name):
    assert_same_rows(load_dataset(SOURCES[name]()), load_dataset((X, Y)))


def test_shuffled_source_keeps_labels_with_their_inputs():
    data = load_dataset(slice_tensors((Y[:, None], Y)).shuffle(60).batch(7))
    assert data.x[:, 0].tolist() == data.y.tolist()


def test_dict_of_columns_is_a_table():
    columns = {"size": X[:, 0], "color": np.array(["red", "blue"] * 30)}
    data = load_dataset(slice_tensors((columns, np.array(["a", "b", "c"])[Y])).batch(7))
    assert {c.name: c.kind for c in data.schema.features} == {"size": "number", "color": "category"}
    assert data.classes == ["a", "b", "c"]


def test_unlabeled_source_can_be_predicted():
    (batch,) = iterate_input_batches(slice_tensors(X).batch(7), load_dataset((X, Y)).schema)
    np.testing.assert_array_equal(batch.x, X)


@pytest.mark.parametrize(
    ("make_source", "message"),
    [
        (lambda: slice_tensors((X, Y)).batch(7).repeat(), "infinite"),
        (lambda: slice_tensors(X).batch(7), "no labels"),
        (lambda: slice_tensors(((X, X), Y)).batch(7), "several inputs"),
        (lambda: slice_tensors(({"a": X}, Y)).batch(7), "one value per example"),
        (lambda: slice_tensors((X, Y)).batch(7).take(0), "no batches"),
    ],
)
def test_unusable_source_raises_with_the_cause(make_source, message):
    with pytest.raises(RisanError, match=message):
        load_dataset(make_source())


def test_labels_are_collected_from_every_batch():
    assert collect_labels(Batches()).tolist() == Y.tolist()
    assert set(collect_labels(slice_tensors((X, Y)).batch(2).repeat())) == {0, 1, 2}
