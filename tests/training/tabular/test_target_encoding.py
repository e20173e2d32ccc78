import numpy as np

from keras_risan.training.tabular.target_encoding import encode_targets


def test_table_holds_counts_and_smoothed_frequencies():
    indices, y = np.array([[0], [0], [1], [1]]), np.array([0, 0, 0, 1])
    table, _ = encode_targets(indices, y, np.arange(4), 3, 2, seed=0)
    np.testing.assert_allclose(table, [[2, 3.5 / 4], [2, 2.5 / 4], [0, 0.75]])


def test_training_statistics_exclude_the_labels_of_the_same_group():
    groups = np.repeat(np.arange(200), 3)
    _, statistics = encode_targets(groups[:, None], groups % 2, groups, 200, 2, seed=0)
    np.testing.assert_array_equal(statistics[:, 0], np.tile([0, 0.5], (600, 1)))
