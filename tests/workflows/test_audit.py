import numpy as np
import pandas as pd
import pytest
from support.synthetic import make_blobs, make_patient_table

import keras_risan as kr


@pytest.mark.parametrize(
    "overrides", [{}, {"members": None, "stacking": False}], ids=["stored scores", "refitted"]
)
def test_wrong_labels_rank_first(run_cli, overrides):
    x, y = make_blobs(400, 2)
    y[:40] ^= 1
    np.savez("data.npz", x=x, y=y)
    run = kr.train("data.npz", epochs=12, overrides=overrides)
    assert run_cli("audit", run.directory).code == 0
    table = pd.read_csv(run.directory / "audit.csv")
    assert len(table) == 400 - run.metrics["test"]["n"]
    assert (table["id"][:25] <= 40).mean() > 0.9


def test_label_that_its_duplicates_contradict_ranks_first():
    # The inputs are independent of the labels, so only the duplicates carry evidence.
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 2)).repeat(8, axis=0), rng.integers(0, 2, 100).repeat(8)
    y[::8] ^= 1
    table = kr.audit(kr.train((x, y), epochs=2))
    assert (table["id"][:50].astype(int) % 8 == 1).mean() > 0.9


def test_output_never_replaces_the_training_table(run_cli, table_run):
    path = table_run.config["dataset"]
    assert run_cli("audit", table_run.directory, "--out", path).code == 2
    assert list(pd.read_csv(path)) == list(make_patient_table(1))
