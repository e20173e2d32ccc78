import numpy as np
import pytest
from keras import ops
from sklearn.datasets import make_classification
from support.tabular import build_training_data

from keras_risan.predictors.tabular.network import PROJECTION, run_perceptron
from keras_risan.training.tabular.compression import compress_first_layer
from keras_risan.training.tabular.network_trainer import NetworkTrainer


def make_weights(input_count, fold_spread=0.05):
    rng = np.random.default_rng(0)
    shapes = {"kernel_0": (input_count, 64), "bias_0": (64,), "kernel_1": (64, 2), "bias_1": (2,)}
    return {
        name: np.float32(rng.normal(size=shape) + fold_spread * rng.normal(size=(5, *shape)))
        for name, shape in shapes.items()
    }


def make_features(rank, row_count=2400):
    rng = np.random.default_rng(1)
    return (3 + rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, 200))).astype("float32")


def test_features_of_low_rank_are_factored_exactly():
    weights, features = make_weights(200), make_features(20)
    factored = compress_first_layer(weights, features)
    assert factored[PROJECTION].shape == (200, 24)
    expected = run_perceptron(np, features, weights)
    np.testing.assert_allclose(run_perceptron(np, features, factored), expected, atol=0.05)


@pytest.mark.parametrize(("rank", "row_count"), [(200, 2400), (20, 500)])
def test_full_rank_or_few_rows_leave_the_weights_unchanged(rank, row_count):
    weights = make_weights(200, fold_spread=1.0)
    assert compress_first_layer(weights, make_features(rank, row_count)) is weights


def test_a_feature_that_matters_in_one_row_is_not_projected_away():
    weights, features = make_weights(200), make_features(20)
    features[:, 0] = 0
    assert PROJECTION in compress_first_layer(weights, features)
    features[1, 0] = 100
    assert compress_first_layer(weights, features) is weights


def test_deployed_network_keeps_the_mean_of_its_folds_on_new_rows():
    data = build_training_data(make_classification(4000, 20, random_state=0))
    trainer, x = NetworkTrainer(data), data.x[data.split.test]
    splits = zip(*data.split_members(5), strict=True)
    folds = [trainer.fit_fold(*split, seed).arrays for seed, split in enumerate(splits)]
    member = trainer.build_member(folds)
    assert PROJECTION in member.arrays
    margins = [np.diff(trainer.build_member([f]).compute_outputs(x)["logits"]) for f in folds]
    logits = member.compute_outputs(x)["logits"]
    error = np.square(np.diff(logits) - np.mean(margins, axis=0)).mean()
    assert error < 0.02 * np.var(margins, axis=0, ddof=1).mean()
    exported = member.compute_outputs(ops.convert_to_tensor(x), ops)["logits"]
    np.testing.assert_allclose(exported, logits, atol=1e-4)
    single_rows = [member.compute_in_blocks(x[index, None])["logits"][0] for index in range(40)]
    np.testing.assert_array_equal(single_rows, member.compute_in_blocks(x)["logits"][:40])
