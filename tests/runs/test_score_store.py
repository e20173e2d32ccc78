import shutil

import numpy as np
import pytest
from support.score_tables import make_score_table, replace_slow_writers

import keras_risan as kr


def test_every_row_has_one_role(scores_run):
    store = scores_run.score_store
    assert sorted(store.ids) == sorted(make_score_table(300)["id"])
    assert store.count_roles() == pytest.approx({"calibrate": 240, "test": 60}, abs=1)


def test_replaced_rows_keep_only_their_hashes(scores_run):
    for seed in (1, 2, 1):
        kr.calibrate(scores_run, make_score_table(200, seed))
    store = scores_run.score_store
    assert store.count_roles()["recalibrate"] == 200
    assert len(store.retired_hashes) == 400
    with pytest.raises(kr.RisanError, match="already used"):
        scores_run.evaluate(make_score_table(200, 2))


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("decimals", [1, 3, 12])
def test_equal_scores_are_reuse_only_beyond_chance(monkeypatch, decimals, has_ids):
    replace_slow_writers(monkeypatch.setattr)
    used, new = (make_score_table(2000, seed).round(decimals) for seed in (0, 1))
    used, new = (table if has_ids else table.drop(columns="id") for table in (used, new))
    run = kr.calibrate(used, d=0.1, out="run")
    assert run.evaluate(new)["n"] == 2000
    assert run.evaluate(used)["n"] == run.metrics["test"]["n"] == 400


def test_an_open_run_follows_a_newer_store(scores_run):
    stale = kr.load("run")
    kr.calibrate("run", coverage=0.3)
    assert stale.predict(make_score_table(500, 1))["abstain"].mean() < 0.55
    assert stale.evaluate(make_score_table(500, 1))["coverage"] == pytest.approx(0.3, abs=0.1)
    assert stale.version == 2


def test_a_store_from_another_version_is_refused(scores_run):
    shutil.copy("run/scores.npz", "old.npz")
    kr.calibrate("run", coverage=0.3)
    shutil.copy("old.npz", "run/scores.npz")
    with pytest.raises(kr.RisanError, match="belongs to version 1"):
        kr.calibrate("run", coverage=0.5)


def test_the_documented_arrays_load_without_pickle(scores_run):
    with np.load("run/scores.npz", allow_pickle=False) as file:
        lengths = {len(file[name]) for name in ("id", "role", "label", "group", "logits", "margin")}
    assert lengths == {300}
