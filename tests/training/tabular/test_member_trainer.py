"""The contract that every table member meets."""

import numpy as np
import pandas as pd
import pytest
from keras import ops
from support.tabular import (
    build_training_data,
    compute_test_accuracy,
    fit_single_fold,
    make_mixed_table,
)

from keras_risan.training.tabular import network_trainer
from keras_risan.training.tabular.linear_trainer import LinearTrainer
from keras_risan.training.tabular.network_trainer import NetworkTrainer
from keras_risan.training.tabular.tree_trainer import TreeTrainer


@pytest.fixture(scope="module", params=[2, 3])
def data(request):
    return build_training_data(make_mixed_table(1200, class_count=request.param))


@pytest.fixture(scope="module", params=[LinearTrainer, NetworkTrainer, TreeTrainer])
def trained(request, data):
    trainer = request.param(data)
    splits = list(zip(*data.split_members(5), strict=True))[:2]
    return trainer, [trainer.fit_fold(*split, seed=0).arrays for split in splits]


def test_member_beats_the_majority_class(data, trained):
    trainer, folds = trained
    accuracy = compute_test_accuracy(trainer.build_member(folds).compute_outputs, data)
    assert accuracy > np.bincount(data.y).max() / len(data.y) + 0.15


def test_member_averages_the_logits_of_its_folds(data, trained):
    trainer, folds = trained
    indices = data.split.development
    expected = np.mean([trainer.compute_outputs([fold], indices)["logits"] for fold in folds], 0)
    np.testing.assert_allclose(
        trainer.compute_outputs(folds, indices)["logits"], expected, atol=1e-4
    )


def test_keras_ops_agree_with_numpy_on_valid_and_invalid_values(data, trained):
    member = trained[0].build_member(trained[1])
    invalid = np.repeat(np.float32([[np.nan], [np.inf], [-1], [1e20]]), data.x.shape[1], axis=1)
    x = np.concatenate([data.x[:50], invalid])
    expected = member.compute_outputs(x)["logits"]
    actual = member.compute_outputs(ops.convert_to_tensor(x), ops)["logits"]
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("trainer_class", [LinearTrainer, TreeTrainer])
def test_a_thousand_categories_keep_their_information(trainer_class):
    codes = np.random.default_rng(0).integers(0, 1000, 10_000)
    frame = pd.DataFrame({"store": [f"s{code}" for code in codes], "y": codes % 2})
    data = build_training_data(frame, columns={"store": "category"}, epochs=1)
    assert compute_test_accuracy(fit_single_fold(trainer_class(data)).compute_outputs, data) > 0.97


@pytest.mark.parametrize("trainer_class", [LinearTrainer, TreeTrainer])
def test_an_interaction_of_two_categorical_columns_is_learned(trainer_class):
    rng = np.random.default_rng(0)
    shades, sizes = rng.integers(0, 60, 6000), rng.integers(0, 10, 6000)
    frame = pd.DataFrame({"shade": shades, "size": sizes}).map("c{}".format)
    frame["y"] = rng.integers(0, 2, (60, 10))[shades, sizes]
    data = build_training_data(frame, epochs=1)
    assert compute_test_accuracy(fit_single_fold(trainer_class(data)).compute_outputs, data) > 0.97


def test_network_is_the_same_with_features_expanded_per_batch(data, monkeypatch):
    expected = fit_single_fold(NetworkTrainer(data)).arrays["kernel_0"]
    monkeypatch.setattr(network_trainer, "_MAX_CACHED_VALUES", 0)
    np.testing.assert_array_equal(
        fit_single_fold(NetworkTrainer(data)).arrays["kernel_0"], expected
    )
