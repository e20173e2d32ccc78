import threading

import numpy as np
import pytest

from keras_risan.utils.batching import compute_batch_size, iterate_slices, prefetch_items


@pytest.mark.parametrize(("row_shape", "expected"), [((3, 4), 8), ((), 100), ((101,), 1)])
def test_batch_holds_at_most_the_given_values_and_at_least_one_row(row_shape, expected):
    assert compute_batch_size(row_shape, 100) == expected


@pytest.mark.parametrize(("row_count", "expected"), [(0, [[]]), (2, [[0, 1]]), (3, [[0, 1], [2]])])
def test_slices_cover_each_row_once(row_count, expected):
    rows = np.arange(row_count)
    assert [rows[part].tolist() for part in iterate_slices(row_count, 2)] == expected


def test_next_item_is_computed_while_the_caller_holds_this_one():
    is_resumed = threading.Event()

    def generate_items():
        yield 1
        is_resumed.set()
        yield 2

    items = prefetch_items(generate_items())
    assert next(items) == 1
    assert is_resumed.wait(timeout=10)
    assert list(items) == [2]
