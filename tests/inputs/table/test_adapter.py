import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_risan.inputs.schema import UNKNOWN_CATEGORY, InputSchema
from keras_risan.inputs.table.type_inference import infer_columns
from keras_risan.utils.errors import RisanError

RNG = np.random.default_rng(0)
AMOUNTS = RNG.integers(1_000, 90_000, 200)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 300, 200), "D")
TRAINING = pd.DataFrame(
    {
        "amount": [f"{value:,}" for value in AMOUNTS],
        "day": DAYS.strftime("%m/%d/%Y"),
        "street": RNG.choice(["Straße", "Weg"], 200, p=[0.7, 0.3]),
    }
)


def fit_schema(frame, **fields):
    schema = InputSchema("table", columns=infer_columns(frame), **fields)
    return InputSchema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))


def make_column(cells):
    return pd.DataFrame({"a": cells})


SCHEMA = fit_schema(TRAINING)
CELLS = st.one_of(
    st.sampled_from(
        ["4,50", "1.234", "13/04/2024", "01/02/2024", "STRASSE", "", None, True, 1, 4.739]
    ),
    st.text(max_size=5),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=6), st.randoms())
def test_a_row_encodes_the_same_whatever_the_other_rows(rows, random):
    rows = rows + TRAINING[:60].to_numpy().tolist()
    random.shuffle(rows)
    together = SCHEMA.encode(pd.DataFrame(rows, columns=TRAINING.columns))
    for index, row in enumerate(rows):
        if isinstance(row, tuple) or index < 2:
            alone = SCHEMA.encode(pd.DataFrame([row], columns=TRAINING.columns))
            np.testing.assert_array_equal(together[index], alone[0])


def test_a_mistyped_cell_changes_only_its_own_row():
    frame = TRAINING.copy()
    frame.loc[0, ["amount", "day"]] = ["4,50", "13/04/2024"]
    x = SCHEMA.encode(frame)
    assert x[0, :2].tolist() == [4.5, np.inf]
    assert x[1:, 0].tolist() == AMOUNTS[1:].tolist()
    np.testing.assert_array_equal(x[1:], SCHEMA.encode(TRAINING)[1:])


def test_a_mistyped_training_cell_does_not_change_the_separator():
    frame = make_column([*TRAINING["amount"], "4,50"])
    assert fit_schema(frame).encode(frame)[:-1, 0].tolist() == AMOUNTS.tolist()


def test_other_thousands_separators_are_read_where_the_training_range_decides():
    frame = TRAINING.assign(amount=TRAINING["amount"].str.replace(",", "."))
    assert SCHEMA.encode(frame)[:, 0].tolist() == AMOUNTS.tolist()


def test_a_table_is_read_in_either_convention_after_training_in_the_other():
    def make_table(decimal, group):
        rows = [
            (f"{i}{decimal}5", f"{1 + i % 7}{group}500", f"{12 + i}{decimal}345") for i in range(30)
        ]
        return pd.DataFrame(rows, columns=list("abc"))

    tables = make_table(".", ""), make_table(",", ".")
    for training, new in (tables, tables[::-1]):
        assert fit_schema(training).encode(new)[1] == pytest.approx([1.5, 2500, 13.345])


def test_another_number_convention_is_refused_where_it_would_be_misread():
    frame = make_column([f"{value:,}" for value in [2, 30, *AMOUNTS]])
    schema, other = fit_schema(frame), make_column(frame["a"].str.replace(",", "."))
    with pytest.raises(RisanError, match=r"column 'a' was trained with the decimal separator '\.'"):
        schema.encode(other)
    assert np.isinf(schema.encode(other[2:3])).all()


def test_one_column_reveals_the_convention_of_another():
    schema = fit_schema(pd.DataFrame({"a": ["0.5", "1.25", "3"], "b": ["0.5", "2000.5", "9000"]}))
    with pytest.raises(RisanError, match="column 'b'"):
        schema.encode(pd.DataFrame({"a": ["0,5", "1,25", "2,5"], "b": ["1.500", "2.000", "7"]}))


def test_integers_written_with_three_decimals_stay_integers():
    frame = make_column(["2.000", "30.000", "45000.000"])
    assert fit_schema(frame).encode(frame)[:, 0].tolist() == [2, 30, 45_000]


@pytest.mark.parametrize("training_format", ["%m/%d/%Y", "%Y-%m-%d"])
def test_another_date_order_is_refused_by_name(training_format):
    schema = fit_schema(make_column(DAYS.strftime(training_format)))
    with pytest.raises(RisanError, match=r"column 'a'.*YYYY-MM-DD"):
        schema.encode(make_column(DAYS.strftime("%d/%m/%Y")))


def test_iso_dates_and_timestamps_are_always_accepted():
    for days in (DAYS, DAYS.strftime("%Y-%m-%d")):
        np.testing.assert_array_equal(
            SCHEMA.encode(TRAINING.assign(day=days)), SCHEMA.encode(TRAINING)
        )


def test_unseen_categories_differ_from_missing_cells():
    x = SCHEMA.encode(TRAINING[:4].assign(street=["STRASSE", " weg", "Allee", "N/A"]))
    np.testing.assert_array_equal(x[:, 2], [0, 1, UNKNOWN_CATEGORY, np.nan])


def test_postal_codes_match_with_or_without_leading_zeros():
    padded, typed = (
        pd.DataFrame({"zip": ["01505", "21792"] * 9}),
        pd.DataFrame({"zip": [1505, 21792] * 9}),
    )
    for training, new in ((padded, typed), (typed, padded)):
        assert fit_schema(training).encode(new)[:2, 0].tolist() == [0, 1]


def test_another_unit_is_unparsable():
    schema = fit_schema(make_column([f"{value} kg" for value in range(50, 90)]))
    assert schema.encode(make_column(["70kg", "70", "70 lb"]))[:, 0].tolist() == [70, 70, np.inf]


def test_values_far_from_zero_keep_their_precision():
    frame = make_column(1e9 + np.arange(5) / 4)
    assert np.diff(fit_schema(frame).encode(frame)[:, 0]).tolist() == [0.25] * 4


def test_columns_are_matched_by_name_and_extras_are_ignored():
    frame = TRAINING.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)
    for data in (frame, TRAINING.to_dict("list"), TRAINING.to_numpy()):
        np.testing.assert_array_equal(SCHEMA.encode(data), SCHEMA.encode(TRAINING))


def test_a_headerless_table_without_its_target_is_read_by_position():
    schema = fit_schema(pd.DataFrame({"column_2": [1, 2], "column_3": [3, 5]}), target="column_1")
    assert schema.encode(pd.DataFrame({"column_1": [7], "column_2": [8]})).tolist() == [[7, 8]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TRAINING.drop(columns="day"), "lacks the columns 'day'"),
        (pd.concat([TRAINING, TRAINING["day"]], axis=1), "'day' occurs twice"),
        (np.zeros((2, 5)), r"shape \(2, 5\)"),
    ],
)
def test_unusable_data_names_the_cause(data, message):
    with pytest.raises(RisanError, match=message):
        SCHEMA.encode(data)


def test_no_rows_encode_to_an_empty_matrix():
    assert SCHEMA.encode(TRAINING[:0]).shape == (0, 3)


def test_refitting_keeps_the_formats_and_forgets_other_rows():
    rows = TRAINING[(TRAINING["street"] == "Weg") & (DAYS.day <= 12)]
    amount, day, street = SCHEMA.refit(rows).columns
    assert (day.order, street.categories) == ("mdy", ("weg",))
    assert amount.magnitude_range[1] == AMOUNTS[rows.index].max()


def test_slots_are_displayed_as_the_original_values():
    x = SCHEMA.encode(
        pd.DataFrame(
            [["1,500", "2024-02-29 06:30", "Weg"], [""] * 3, ["x"] * 3], columns=TRAINING.columns
        )
    )
    assert [
        [c.format_value(v) for c, v in zip(SCHEMA.features, row, strict=True)] for row in x
    ] == [
        ["1500", "2024-02-29 06:30", "weg"],
        ["missing"] * 3,
        ["unparsable", "unparsable", "unseen value"],
    ]


PERCENTAGES = make_column([f"{value}%" for value in range(101)] * 2)


def test_percentages_are_read_with_or_without_their_sign():
    cells = make_column(["85%", "85", "0.5%", "1", "2", "0", "40.5", "70"])
    assert fit_schema(PERCENTAGES).encode(cells)[:, 0].tolist() == [85, 85, 0.5, 1, 2, 0, 40.5, 70]


@pytest.mark.parametrize("dtype", [float, str, object])
def test_a_file_that_writes_percentages_as_fractions_is_refused(dtype):
    fractions = make_column(pd.Series([0.85, 0.2, 1.0, 0.0]).astype(dtype))
    with pytest.raises(RisanError, match=r"'a' was trained with percentages.*not 0\.85"):
        fit_schema(PERCENTAGES).encode(fractions)


@pytest.mark.parametrize(
    ("training", "cell", "expected"),
    [
        (PERCENTAGES["a"], 0.85, np.inf),
        ([f"{value / 100}%" for value in range(1, 100)], 0.25, 0.25),
        (np.arange(100) / 100, "3%", np.inf),
        (np.arange(100) / 100, "0%", 0),
        (np.arange(100) + 0.5, "3%", 3),
        ([f"${value}.50" for value in range(100)], "¥30", np.inf),
        ([f"${value}.50" for value in range(100)], "30", 30),
        (np.arange(100) + 0.5, "€30", 30),
    ],
)
def test_a_cell_on_another_scale_than_training_is_invalid(training, cell, expected):
    assert fit_schema(make_column(training)).encode(make_column([cell]))[0, 0] == expected
