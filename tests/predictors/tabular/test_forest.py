import lightgbm
import numpy as np
import pytest
from keras import ops

from keras_risan.predictors.tabular.forest import MAX_LEAVES, Forest
from keras_risan.training.tabular.tree_trainer import convert_trees


@pytest.mark.parametrize(
    ("class_count", "column_count", "rounds"), [(2, 3, 300), (4, 5, 10), (2, 90, 20)]
)
def test_sums_equal_lightgbm_raw_scores(class_count, column_count, rounds):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, column_count)).astype("float32")
    y = rng.integers(0, class_count, len(x))
    objective = {"objective": "multiclass", "num_class": class_count}
    parameters = {"objective": "binary"} if class_count == 2 else objective
    parameters |= {"num_leaves": MAX_LEAVES, "min_data_in_leaf": 3, "verbosity": -1}
    booster = lightgbm.train(parameters | {"num_threads": 1}, lightgbm.Dataset(x, y), rounds)
    arrays = convert_trees(booster.model_to_string(), class_count)
    thresholds = rng.choice(arrays["thresholds"][np.abs(arrays["thresholds"]) > 1e-30], x.shape)
    x = np.concatenate([x, 100 * x, thresholds, np.nextafter(thresholds, np.float32(np.inf))])

    actual = Forest(arrays, class_count).compute_sums(np, x) + arrays["bias"]

    expected = booster.predict(x, raw_score=True).reshape(len(x), -1)
    np.testing.assert_allclose(actual[:, -expected.shape[1] :], expected, atol=1e-4)

    forest = Forest(arrays, class_count)
    for rows in (slice(7, 8), slice(5, 38)):  # Neither fills its last word of 32 rows.
        sums = forest.compute_sums(np, x[rows]) + arrays["bias"]
        np.testing.assert_array_equal(sums, actual[rows])
    sums = forest.compute_sums(ops, ops.convert_to_tensor(x[5:38])) + arrays["bias"]
    np.testing.assert_allclose(sums, actual[5:38], atol=1e-4)
