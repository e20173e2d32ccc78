from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_risan.inputs.table.date_parsing import is_date_text, parse_dates_as_days

FORMATS = [
    ("%Y-%m-%d %H:%M:%S", "ymd"),
    ("%Y-%m-%dT%H:%M:%S.%f+05:30", "dmy"),
    ("%Y/%m/%d %H:%M:%S UTC", "ymd"),
    ("%d.%m.%Y, %H:%M:%S", "dmy"),
    ("%m/%d/%y %I:%M:%S %p", "mdy"),
    ("%d-%b-%y %H:%M:%S", "mdy"),
    ("%B %d, %Y at %I:%M:%S%p", "ymd"),
    ("%a, %d %b %Y %H:%M:%S GMT", "ymd"),
]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.datetimes(datetime(1970, 1, 1), datetime(2069, 12, 31)))
def test_times_survive_every_notation(time):
    expected = (time.replace(microsecond=0) - datetime(1970, 1, 1)) / timedelta(days=1)
    for date_format, order in FORMATS:
        days = parse_dates_as_days(pd.Series([time.strftime(date_format)]), order)
        assert days.tolist() == [expected]
    assert parse_dates_as_days(pd.Series([time]), "ymd").tolist() == [expected]


@pytest.mark.parametrize(
    "text",
    ["2024-02-30", "2023-02-29", "1900-02-29", "2024-13-01", "2024-01-01 24:30", "13/04/2024", "7"],
)
def test_an_invalid_date_is_unparsable(text):
    assert parse_dates_as_days(pd.Series([text]), "mdy").tolist() == [np.inf]


def test_serial_numbers_and_compact_dates_are_dates():
    cells = pd.Series(["2024-01-31", 45322, "45322.0", 20240131, "n/a"], dtype=object)
    np.testing.assert_array_equal(parse_dates_as_days(cells, "ymd"), [19753] * 4 + [np.nan])


def test_a_zoned_timestamp_is_read_by_its_own_clock():
    cells = pd.Series(pd.to_datetime(["1970-01-02T12:00+09:00", None]))
    np.testing.assert_array_equal(parse_dates_as_days(cells, "ymd"), [1.5, np.nan])


def test_only_dates_have_the_form_of_a_date():
    assert all(map(is_date_text, ["2024-01-31", "31/01/24", "Jan 5, 2024"]))
    assert not any(map(is_date_text, ["20240131", "1.2.3", "192.168.1.1", "555-12-3456", "may"]))
