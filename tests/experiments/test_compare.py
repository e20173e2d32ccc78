import os
import signal

import numpy as np
import pandas as pd
import pytest
from support.synthetic import make_logistic_data

import keras_risan as kr
from keras_risan.experiments.compare import summarize_methods


def test_paired_interval_matches_hand_values():
    tables = {
        name: pd.DataFrame({"cost_risk": risks, "selective_risk": risks})
        for name, risks in {"a": [0.1, 0.2, 0.3], "b": [0.2, 0.4, 0.6]}.items()
    }
    row = summarize_methods(tables).iloc[1]
    # The gaps have mean 0.2 and deviation 0.1, and t(0.975, 2) = 4.3027.
    expected = [0.2, 0.2 - 0.24841, 0.2 + 0.24841]
    assert row[["cost_risk_gap", "gap_low", "gap_high"]].tolist() == pytest.approx(
        expected, abs=1e-5
    )


def test_fits_are_cached_until_the_data_changes(small_table, run_cli):
    command = f"compare --dataset {small_table} --methods dh-svm --seeds 2 --out out".split()
    assert "2 of 2 jobs to run; expect" in run_cli(*command).out
    assert pd.read_csv("out/compare.csv")["method"].tolist() == ["dh-svm"]
    assert "0 of 2 jobs" in run_cli(*command).out
    x, y, _ = make_logistic_data(90, seed=1)
    np.savez(small_table, x=x, y=y)
    assert "2 of 2 jobs" in run_cli(*command).out


def test_dask_returns_the_local_results_although_a_worker_is_killed(small_table):
    distributed = pytest.importorskip("distributed")
    options = {"methods": ["risan", "dh-svm"], "seeds": 2, "epochs": 2}
    with distributed.LocalCluster(
        2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:

        def kill_worker(message):
            if message.startswith("[1/"):
                os.kill(cluster.workers[0].pid, signal.SIGKILL)

        address = cluster.scheduler_address
        actual = kr.compare(
            small_table, out="remote", scheduler=address, say=kill_worker, **options
        )
    expected = kr.compare(small_table, out="local", **options)
    pd.testing.assert_frame_equal(actual.drop(columns="seconds"), expected.drop(columns="seconds"))
