import numpy as np
import pandas as pd
import pytest
from support.data_tables import insert_columns, make_accounts, make_independent_rows, make_visits

from keras_risan.data.duplicates import find_duplicate_rows, find_reused_rows
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset, load_labeled_data
from keras_risan.data.splits import create_split


def make_correlated_counts(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(0.5, 2, (2000, 1)), (2000, 8))
    return pd.DataFrame(counts).assign(y=counts[:, 0] + rng.normal(size=2000) > 1)


def make_binary_rows(seed):
    return pd.DataFrame(np.random.default_rng(seed).integers(0, 2, (300, 4)))


def find_reused(training_frame, new_frame, **options):
    data = load_dataset(training_frame, ReadOptions(**options))
    new = load_labeled_data(new_frame, data.schema, data.classes)
    group_hashes = np.zeros(len(data), "uint64") if data.groups is None else data.group_hashes
    return find_reused_rows(new, data.row_hashes, group_hashes)


NATURAL = [lambda seed: make_accounts(seed=seed), make_correlated_counts, make_binary_rows]


@pytest.mark.parametrize("make_table", NATURAL)
def test_naturally_recurring_rows_are_split_like_any_other(make_table):
    data = load_dataset(make_table(0))
    assert len(np.unique(data.row_hashes)) < 0.8 * len(data)
    for seed in range(3):
        split = create_split(data, seed)
        assert len(np.unique(split.groups)) == len(data)
        assert len(split.test) == pytest.approx(0.2 * len(data), abs=2)


@pytest.mark.parametrize("make_table", NATURAL)
def test_fresh_rows_that_recur_naturally_are_not_reused(make_table):
    assert not find_reused(make_table(0), make_table(1)).any()


@pytest.mark.parametrize(("original_count", "copy_count"), [(40, 15), (300, 1), (300, 12)])
def test_oversampled_rows_are_copies(original_count, copy_count):
    frame = make_independent_rows(300)
    data = load_dataset(pd.concat([frame, *[frame[:original_count]] * copy_count]))
    is_copy, is_recurring = find_duplicate_rows(data)
    assert (is_copy.sum(), is_recurring.sum()) == (original_count * (copy_count + 1), 0)


def test_copies_are_found_beside_a_naturally_recurring_row():
    frame = make_accounts()
    active = frame[frame["a"] != 0]
    is_copy, is_recurring = find_duplicate_rows(load_dataset(pd.concat([frame, active[:50]])))
    assert (is_copy.sum(), is_recurring.sum()) == (100, len(frame) - len(active))


def test_phishing_duplicates_stay_on_one_side(real_data):
    data = load_dataset(real_data / "tables/Training Dataset.arff")
    split = create_split(data, 0)
    assert not np.isin(data.row_hashes[split.test], data.row_hashes[split.development]).any()


def test_training_file_is_entirely_reused():
    assert find_reused(make_accounts(), make_accounts()).all()


def test_only_training_rows_in_a_new_file_are_reused():
    frame = make_independent_rows()
    is_reused = find_reused(frame, pd.concat([frame[:7], make_independent_rows(seed=1)]))
    assert np.flatnonzero(is_reused).tolist() == list(range(7))


def test_new_rows_of_a_known_group_are_reused():
    frame, new = make_visits(20, 5), make_visits(20, 5, seed=1)
    new.loc[:2, "patient_id"] = frame["patient_id"][0]
    assert np.flatnonzero(find_reused(frame, new)).tolist() == [0, 1, 2]


def test_rows_without_a_group_are_independent():
    def make_table(seed):
        wards = [f"W{seed}-{index // 4}" if index % 3 else "" for index in range(300)]
        return insert_columns(make_independent_rows(seed=seed), ward=wards)

    assert not find_reused(make_table(0), make_table(1), group="ward").any()
    groups = create_split(load_dataset(make_table(0), ReadOptions(group="ward")), 0).groups
    assert len(np.unique(groups[::3])) == 100
