import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from support.synthetic import make_blobs, make_logistic_data
from support.tabular import (
    build_training_data,
    compute_test_accuracy,
    create_plan,
    make_mixed_table,
)

from keras_risan.training.fitting import fit_plan
from keras_risan.training.tabular import cross_fitting, stacking
from keras_risan.training.tabular.fold_store import FoldStore
from keras_risan.training.tabular.stacking import fit_stacked_ensemble
from keras_risan.utils.errors import RisanError


def get_member_kinds(result):
    return [member.kind for member in result.model.ensemble.members]


def compute_logits(data):
    return fit_stacked_ensemble(data).model.compute_scores(data.x).logits


@pytest.fixture(scope="module")
def small_data():
    return build_training_data(make_mixed_table(200), epochs=2)


def test_result_has_a_band_per_cost_for_every_development_row():
    data = build_training_data(make_mixed_table(200), d=[0.05, 0.3], epochs=3)
    result = fit_stacked_ensemble(data)
    np.testing.assert_array_equal(np.sort(result.indices), np.sort(data.split.development))
    strict, lenient = (result.scores.margin > 0).mean(axis=0)
    assert strict < lenient


def test_rows_outside_development_are_not_read(small_data):
    x, y, test = small_data.x.copy(), small_data.y.copy(), small_data.split.test
    x[test], y[test] = 77, 1 - y[test]
    model = fit_stacked_ensemble(replace(small_data, x=x, y=y)).model
    np.testing.assert_array_equal(
        model.compute_scores(small_data.x).logits, compute_logits(small_data)
    )


def test_result_depends_on_the_seed_and_not_on_the_thread_count(small_data, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = compute_logits(small_data)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    np.testing.assert_array_equal(compute_logits(small_data), expected)
    assert not np.array_equal(compute_logits(replace(small_data, seed=1)), expected)


def test_resuming_trains_only_the_missing_folds_and_gives_the_same_model(
    small_data, tmp_path, monkeypatch
):
    data, add_model, added = (
        replace(small_data, checkpoint=tmp_path / "state"),
        FoldStore.add_model,
        [],
    )

    def add_and_interrupt(store, name, fold, model):
        add_model(store, name, fold, model)
        added.append((name, fold))
        if len(added) == 7:
            raise KeyboardInterrupt

    expected = compute_logits(small_data)
    monkeypatch.setattr(FoldStore, "add_model", add_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit_stacked_ensemble(data)
    np.testing.assert_array_equal(compute_logits(data), expected)
    assert len(added) == len(set(added)) == 15


def test_a_damaged_checkpoint_is_reported(small_data, tmp_path):
    (tmp_path / "state").write_bytes(b"PK\x03\x04 truncated")
    with pytest.raises(RisanError, match="state"):
        fit_stacked_ensemble(replace(small_data, checkpoint=tmp_path / "state"))


def test_a_member_without_gain_is_trained_on_one_fold_only(tmp_path, monkeypatch):
    monkeypatch.setattr(stacking, "_MIN_PROBE_ROWS", 100)
    x = np.random.default_rng(0).normal(size=(1500, 2))
    y = (x[:, 0] * x[:, 1] > 0).astype(int)  # No additive model can represent this.
    result = fit_stacked_ensemble(build_training_data((x, y), tmp_path / "state", epochs=3))
    assert "linear" not in get_member_kinds(result)
    assert [fold for name, fold in FoldStore(tmp_path / "state").models if name == "linear"] == [0]


@pytest.mark.parametrize(("share", "expected"), [(0.01, 1), (0.22, 2), (0.5, 4), (1.0, 5)])
def test_deployed_fold_count_rises_with_the_share(share, expected):
    assert stacking.count_deployed_folds(share, 5) == expected


@pytest.mark.parametrize(("min_probe_rows", "expected"), [(1, 2), (1000, 5)])
def test_only_a_large_table_deploys_fewer_folds(small_data, monkeypatch, min_probe_rows, expected):
    monkeypatch.setattr(stacking, "_MIN_PROBE_ROWS", min_probe_rows)
    monkeypatch.setattr(stacking, "select_members", lambda *_: ["network"])
    monkeypatch.setattr(stacking, "count_deployed_folds", lambda *_: 2)
    (network,) = fit_stacked_ensemble(small_data).model.ensemble.members
    assert len(network.arrays["kernel_0"]) == expected


def test_history_is_the_networks_even_if_it_is_dropped(small_data, monkeypatch):
    monkeypatch.setattr(stacking, "_MIN_PROBE_ROWS", 1)
    monkeypatch.setattr(stacking, "select_members", lambda *_: ["linear"])
    history = fit_stacked_ensemble(small_data).history
    assert [set(logs) for logs in history] == [{"loss", "validation_loss"}] * 2


def test_a_tall_table_trains_one_fold_and_validates_on_it(monkeypatch):
    monkeypatch.setattr(cross_fitting, "_MAX_CROSS_FITTED_ROWS", 500)
    data = build_training_data(make_mixed_table(1000), epochs=3)
    result = fit_stacked_ensemble(data)
    assert len(result.indices) == pytest.approx(80, abs=5)
    deployed = result.model.compute_scores(data.x[result.indices])
    np.testing.assert_allclose(result.scores.logits, deployed.logits, atol=1e-5)


def test_training_works_without_lightgbm(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    data = build_training_data(make_blobs(300, 3), epochs=5)
    result = fit_stacked_ensemble(data)
    assert "trees" not in get_member_kinds(result)
    assert "lightgbm" in caplog.text
    assert compute_test_accuracy(result.model.compute_outputs, data) > 0.9


def test_out_of_fold_scores_are_not_confident_on_random_labels():
    rng = np.random.default_rng(0)
    data = build_training_data((rng.normal(size=(500, 40)), rng.integers(0, 2, 500)), epochs=5)
    logits = fit_stacked_ensemble(data).model.compute_scores(data.x[data.split.test]).logits
    assert softmax(logits, axis=1).max(axis=1).mean() < 0.6


def test_deployed_model_meets_its_coverage_and_is_calibrated_on_new_rows():
    plan = create_plan(make_logistic_data(2500)[:2], coverage=0.7, epochs=5)
    x, y, _ = make_logistic_data(20_000, seed=1)
    x = plan.data.schema.encode({"x0": x[:, 0], "x1": x[:, 1]})
    decisions = fit_plan(plan).pipeline.decide(x)
    assert 1 - decisions.abstain.mean() == pytest.approx(0.7, abs=0.03)
    assert decisions.confidence.mean() == pytest.approx((decisions.guess == y).mean(), abs=0.02)


def add_single_row_class(x, y):
    return x, np.append(y[:-1], y.max() + 1)


@pytest.mark.parametrize(
    ("source", "min_accuracy"),
    [
        pytest.param(make_blobs(10, 2, deviation=0.1), 1.0, id="ten rows"),
        pytest.param(add_single_row_class(*make_blobs(100, 2)), 0.9, id="a class with one row"),
        pytest.param(make_blobs(600, 60, deviation=0.3), 0.9, id="sixty classes"),
        pytest.param((make_blobs(100, 2)[0] * 1e30, np.arange(100) % 2), 0.9, id="huge values"),
        pytest.param((np.tile(make_blobs(60, 2)[0], 100), np.arange(60) % 2), 0.9, id="wide"),
    ],
)
def test_unusual_shapes_are_learned(source, min_accuracy):
    data = build_training_data(source, epochs=5)
    model = fit_stacked_ensemble(data).model
    assert compute_test_accuracy(model.compute_outputs, data) >= min_accuracy


def test_constant_columns_give_the_class_frequencies():
    data = build_training_data((make_blobs(200, 2)[0], np.arange(200) % 4 == 0), epochs=2)
    data = replace(data, x=np.ones_like(data.x))
    logits = fit_stacked_ensemble(data).model.compute_scores(data.x).auxiliary
    np.testing.assert_allclose(softmax(logits[0]), [0.75, 0.25], atol=0.05)
