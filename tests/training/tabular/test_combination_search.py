import numpy as np
import pytest
from keras import ops
from support.tabular import build_training_data, compute_test_accuracy, fit_single_fold

from keras_risan.predictors.tabular.combinations import compute_combinations
from keras_risan.training.tabular.combination_search import CombinationSearch
from keras_risan.training.tabular.tree_trainer import TreeTrainer

X = np.random.default_rng(0).uniform(1, 9, (1500, 6)) * [1, 100, 1, 1, 0.01, 1]
# Bands, so that no linear projection fits them.
LABELS = {
    "sum": np.abs(X[:, 0] + X[:, 1] / 100 - 10) < 2.5,
    "ratio": np.abs(np.log(X[:, 2] / X[:, 3])) < 0.5,
}


def disable_combinations(monkeypatch):
    def select_nothing(search, *arguments):
        return search.build_empty_selection()

    monkeypatch.setattr(CombinationSearch, "select_combinations", select_nothing)


@pytest.fixture(scope="module", params=LABELS)
def data(request):
    return build_training_data((X, LABELS[request.param]), epochs=2)


def test_combinations_halve_the_error_on_an_oblique_boundary(data, monkeypatch):
    def compute_error():
        return 1 - compute_test_accuracy(fit_single_fold(TreeTrainer(data)).compute_outputs, data)

    error = compute_error()
    disable_combinations(monkeypatch)
    assert error < compute_error() / 2


def test_keras_ops_compute_identical_combinations(data):
    arrays = fit_single_fold(TreeTrainer(data)).arrays
    x = np.concatenate([data.x, -data.x, 1e30 * data.x, 0 * data.x])
    expected = np.hstack(compute_combinations(np, x, arrays))
    actual = np.hstack(compute_combinations(ops, ops.convert_to_tensor(x), arrays))
    assert not np.isnan(expected).any()
    np.testing.assert_array_equal(actual, expected)


def test_checkpointed_fold_without_combinations_joins_a_fold_with_them(data, monkeypatch):
    trainer, indices = TreeTrainer(data), data.split.development
    first, second = list(zip(*data.split_members(5), strict=True))[:2]
    folds = [trainer.fit_fold(*first, seed=0).arrays]
    disable_combinations(monkeypatch)
    earlier = trainer.fit_fold(*second, seed=0).arrays
    folds.insert(0, {k: v for k, v in earlier.items() if k not in ("sum_weights", "ratio_pairs")})
    expected = np.mean([trainer.compute_outputs([fold], indices)["logits"] for fold in folds], 0)
    actual = trainer.compute_outputs(folds, indices)["logits"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
