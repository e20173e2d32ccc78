import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data_tables import insert_columns, make_daily_rows, make_independent_rows, make_visits

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset
from keras_risan.data.splits import assign_folds, create_split, flip_labels, split_dataset
from keras_risan.utils.errors import RisanError


def split_frame(frame, **options):
    return split_dataset(load_dataset(frame, ReadOptions(**options)), 0, certification_share=0.3)


def is_on_one_side(keys, split):
    roles = (split.development, split.certification, split.test)
    parts = [set(np.asarray(keys)[indices].tolist()) for indices in roles]
    return sum(map(len, parts)) == len(set.union(*parts))


def is_in_time_order(times, split):
    roles = (split.development, split.certification, split.test)
    early, middle, late = (np.asarray(times)[indices] for indices in roles)
    return early.max() < middle.min() and middle.max() < late.min()


@given(st.integers(10, 200), st.integers(0, 99))
def test_roles_partition_independent_rows(row_count, seed):
    data = load_dataset((np.random.default_rng(0).random((row_count, 2)), np.arange(row_count) % 2))
    split = create_split(data, seed, certification_share=0.3)
    roles = np.concatenate([split.development, split.certification, split.test])
    assert sorted(roles) == list(range(row_count))
    assert abs(len(split.test) - 0.2 * row_count) <= 2
    assert set() < set(split.validation) < set(split.development)
    assert np.flatnonzero(split.folds >= 0).tolist() == split.development.tolist()


def test_split_of_a_builtin_set_is_stable_across_releases():
    assert create_split(load_dataset("digits"), 0).test[:8].tolist() == [
        2,
        12,
        20,
        28,
        44,
        53,
        60,
        68,
    ]


def test_duplicates_and_groups_stay_on_one_side():
    frame = insert_columns(make_independent_rows(), clinic=np.arange(300) // 5)
    copies = frame[:100].assign(clinic=np.arange(100) // 5 + 70)
    data, split = split_frame(pd.concat([frame, copies]), group="clinic")
    for keys in (data.row_hashes, data.groups):
        assert is_on_one_side(keys, split)
        assert pd.Series(split.folds).groupby(keys).nunique().max() == 1
    assert [column.name for column in data.schema.features] == ["a", "b", "c"]


@pytest.mark.parametrize(("patient_count", "visit_count"), [(150, 2), (40, 60), (5, 100)])
def test_entity_id_is_a_group_at_any_size(patient_count, visit_count):
    frame = make_visits(patient_count, visit_count)
    data, split = split_frame(frame)
    assert is_on_one_side(frame["patient_id"], split)
    assert min(len(split.test), len(split.certification)) > 0
    assert "patient_id" not in [column.name for column in data.schema.features]
    assert any("share a 'patient_id'" in note for note in data.notes)


def test_ignored_entity_id_is_still_a_group():
    frame = make_visits(40, 5)
    split = split_frame(frame, columns={"patient_id": "ignore"})[1]
    assert is_on_one_side(frame["patient_id"], split)


@pytest.mark.parametrize("options", [{"group": "none"}, {"columns": {"patient_id": "category"}}])
def test_options_overrule_the_entity_id(options):
    frame = make_visits(40, 5)
    assert not is_on_one_side(frame["patient_id"], split_frame(frame, **options)[1])


def test_too_few_groups_raise_with_the_option():
    with pytest.raises(RisanError, match=r"2 groups by 'patient_id'.*`group='none'`"):
        split_frame(make_visits(2, 50))


def test_too_few_rows_raise():
    with pytest.raises(RisanError, match="8 rows are too few"):
        split_frame(make_independent_rows(8))


@pytest.mark.parametrize("index_label", [None, False, "Unnamed: 0", "index"])
def test_row_index_that_restarts_in_the_test_file_is_no_group(index_label):
    make_independent_rows(120).to_csv("train.csv", index_label=index_label)
    make_independent_rows(60, 1).iloc[:, ::-1].to_csv("test.csv", index_label=index_label)
    data, split = split_dataset(load_dataset("train.csv", ReadOptions(test="test.csv")), 0)
    assert (len(split.development), split.test.tolist()) == (120, list(range(120, 180)))
    assert data.schema.group_column is None


def test_training_rows_of_a_test_patient_are_left_out():
    frame = make_visits(100, 1)
    make_independent_rows(10, 1).assign(patient_id=frame["patient_id"]).to_csv("t.csv", index=False)
    data, split = split_dataset(load_dataset(frame, ReadOptions(test="t.csv")), 0)
    assert split.development.tolist() == list(range(10, 100))
    assert any(note.startswith("10 rows are left out") for note in data.notes)


@pytest.mark.parametrize("step", [1, -1])
def test_table_ordered_by_date_is_tested_and_certified_on_its_latest_rows(step):
    frame = make_daily_rows()[::step]
    data, split = split_frame(frame)
    assert is_in_time_order(frame["booked"], split)
    assert len(split.development) + len(split.certification) + len(split.test) == len(frame)
    dates = frame["booked"].to_numpy()
    assert dates[split.validation].min() >= dates[split.folds >= 3].max()
    assert any("`split_by='none'`" in note for note in data.notes)


def test_time_order_tolerates_missing_dates_and_late_entries():
    frame = make_daily_rows()
    frame.loc[::40, "booked"] = ""
    order = np.argsort(np.arange(500) + np.random.default_rng(0).normal(0, 5, 500))
    assert split_frame(frame.iloc[order])[1].test.min() > 370


def test_numeric_timestamp_orders_a_table():
    frame = insert_columns(make_independent_rows(), timestamp=1.7e9 + 977 * np.arange(300))
    assert is_in_time_order(frame["timestamp"], split_frame(frame)[1])


def test_split_by_names_the_time_of_a_shuffled_table():
    frame = make_daily_rows().sample(frac=1, random_state=0)
    assert not is_in_time_order(frame["booked"], split_frame(frame)[1])
    assert is_in_time_order(frame["booked"], split_frame(frame, split_by="booked")[1])


def test_split_by_none_splits_an_ordered_table_at_random():
    frame = make_daily_rows()
    assert not is_in_time_order(frame["booked"], split_frame(frame, split_by="none")[1])


def test_table_sorted_by_label_is_split_at_random():
    assert split_frame(make_daily_rows().assign(y=["old"] * 350 + ["new"] * 150))[0].times is None


def test_split_by_needs_a_time_in_every_row():
    with pytest.raises(RisanError, match="`split_by` must name"):
        split_frame(make_visits(40, 5), split_by="patient_id")


def test_groups_that_span_the_period_are_held_out_in_both_respects():
    frame = insert_columns(make_daily_rows(2000), customer_id=[f"C{i % 100}" for i in range(2000)])
    split = split_frame(frame)[1]
    assert is_on_one_side(frame["customer_id"], split)
    assert is_in_time_order(frame["booked"], split)
    assert len(split.development) > 400


def test_schema_is_fitted_on_development_rows_only():
    frame = insert_columns(make_independent_rows(100), plan=["basic", "plus"] * 50)
    insert_columns(make_independent_rows(20, 1), plan="trial").to_csv("test.csv", index=False)
    frame.loc[split_frame(frame, test="test.csv")[1].certification, "plan"] = "legacy"
    data, split = split_frame(frame, test="test.csv")
    assert sorted(data.schema.features[0].categories) == ["basic", "plus"]
    assert (data.x[split.test, 0] == -1).all()


def test_folds_are_stratified():
    data = load_dataset(make_independent_rows().assign(y=["rare"] * 30 + ["common"] * 270))
    folds = assign_folds(data, np.arange(300), np.arange(300), 5, np.random.default_rng(0))
    assert np.bincount(folds[:30]).tolist() == [6] * 5


def test_exactly_the_requested_share_of_labels_is_flipped():
    y = np.arange(500) % 3
    is_changed = flip_labels(y, np.arange(400), 0.4, 3, 0) != y
    assert (is_changed[:400].sum(), is_changed[400:].sum()) == (160, 0)
