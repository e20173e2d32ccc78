import numpy as np
from threadpoolctl import threadpool_info

from keras_risan.predictors.tabular.blocks import get_thread_count, map_in_threads, map_row_blocks


def test_every_block_has_the_same_shape_and_padding_is_removed(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    shapes, x = set(), np.arange(2100, dtype="float32").reshape(700, 3)

    def double_values(block):
        shapes.add(block.shape)
        return {"doubled": 2 * block}

    for row_count in (0, 1, 700):
        actual = map_row_blocks(double_values, x[:row_count])["doubled"]
        np.testing.assert_array_equal(actual, 2 * x[:row_count])
    assert len(shapes) == 1


def test_overlapping_calls_restore_the_blas_thread_count():
    expected = threadpool_info()
    first, second = map_in_threads(abs, [-1]), map_in_threads(abs, [-2])
    assert (next(first), next(second)) == (1, 2)
    first.close()
    second.close()
    assert threadpool_info() == expected


def test_thread_count_follows_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert get_thread_count() == 3
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert 1 <= get_thread_count() <= 8
