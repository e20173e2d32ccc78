import multiprocessing

import numpy as np
import pytest
from support.synthetic import make_patient_table

from keras_risan.data.dataset import InputBatch
from keras_risan.workflows import parallel_decisions


@pytest.fixture
def batches(table_run, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x = table_run.schema.encode(make_patient_table(600))
    return [InputBatch(part) for part in np.split(x, 6)]


def test_workers_give_the_decisions_of_the_parent_in_order(table_run, batches, monkeypatch):
    monkeypatch.setattr(parallel_decisions, "_MIN_VALUE_COUNT", 1)
    results = parallel_decisions.iterate_decisions(table_run.pipeline, batches)
    worker_counts = []
    for expected_batch, (batch, decisions) in zip(batches, results, strict=True):
        assert batch is expected_batch
        np.testing.assert_equal(decisions._asdict(), table_run.pipeline.decide(batch.x)._asdict())
        worker_counts.append(len(multiprocessing.active_children()))
    assert worker_counts == [0, 2, 2, 2, 2, 2]
    assert not multiprocessing.active_children()


def test_short_stream_starts_no_worker(table_run, batches):
    for _ in parallel_decisions.iterate_decisions(table_run.pipeline, batches):
        assert not multiprocessing.active_children()
