import numpy as np
import pytest
from scipy import sparse
from support.data_tables import assert_same_rows
from support.synthetic import make_blobs, make_patch_images

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import iterate_input_batches, load_dataset, load_labeled_data
from keras_risan.data.splits import create_split
from keras_risan.utils.errors import RisanError

X, Y, _ = make_patch_images(40)


@pytest.mark.parametrize("keys", [("x_{}", "y_{}"), ("{}_images", "{}_labels")])
def test_npz_splits_are_kept(keys):
    parts = {"train": slice(20), "val": slice(20, 30), "test": slice(30, 40)}
    arrays = dict(zip(keys, (X[..., 0], Y[:, None]), strict=True))
    np.savez(
        "d.npz", **{k.format(p): a[rows] for p, rows in parts.items() for k, a in arrays.items()}
    )
    data = load_dataset("d.npz")
    split = create_split(data, 0)
    assert data.x.shape == (40, 32, 32, 1)
    assert (split.validation.tolist(), split.test.tolist()) == ([*range(20, 30)], [*range(30, 40)])
    assert len(load_labeled_data("d.npz", data.schema, data.classes)) == 20
    np.testing.assert_array_equal(next(iterate_input_batches("d.npz", data.schema)).x, data.x[30:])


def test_separate_test_npz():
    np.savez("a.npz", x=X[:30], y=Y[:30])
    np.savez("b.npz", x=X[30:], y=Y[30:])
    data = load_dataset("a.npz", ReadOptions(test="b.npz"))
    assert create_split(data, 0).test.tolist() == [*range(30, 40)]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "cannot be read"),
        ({"pictures": X}, "it needs x and y"),
        ({"x": X}, "it needs x and y"),
        ({"x": X[:, :4, :4], "y": Y}, "at least 8x8"),
        ({"x": np.full((40, 2), "a"), "y": Y}, "must hold numbers"),
        ({"x": X * np.nan, "y": Y}, "NaN or infinity"),
    ],
)
def test_unusable_npz_raises_with_the_cause(arrays, message):
    np.savez("d.npz", **arrays)
    with pytest.raises(RisanError, match=message):
        load_dataset("d.npz")


def test_channels_first_images_are_transposed():
    data = load_dataset((X.transpose(0, 3, 1, 2), Y))
    np.testing.assert_array_equal(data.x, X)
    (batch,) = iterate_input_batches(X.transpose(0, 3, 1, 2), data.schema)
    np.testing.assert_array_equal(batch.x, X)


def test_sparse_matrix_is_read_like_an_array():
    x, y = make_blobs(30, 3)
    data = load_dataset((sparse.coo_matrix(x), y))
    assert_same_rows(data, load_dataset((x, y)))
    np.testing.assert_array_equal(
        next(iterate_input_batches(sparse.coo_array(x), data.schema)).x, x
    )


def test_too_wide_sparse_matrix_is_rejected_before_densifying():
    with pytest.raises(RisanError, match="TruncatedSVD"):
        load_dataset((sparse.csr_array((1000, 10**9)), np.arange(1000) % 2))


def test_rows_without_a_label_are_left_out():
    x, y = make_blobs(30, 3)
    data = load_dataset((x, np.where(np.arange(30) < 4, np.nan, y)))
    np.testing.assert_array_equal(data.x, x[4:])
    assert (data.row_names[0], data.unlabeled_count) == ("5", 4)
