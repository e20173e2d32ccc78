import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keras_risan.export.table_ops import build_table_encoder, make_identifiers
from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.categorical import CategoryColumn
from keras_risan.inputs.table.date import DateColumn
from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.inputs.table.score import ScoreColumn

DATE_FORMATS = [
    *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%m/%d %H:%M", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y"),
    *("%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M %p", "%d-%b-%y", "%A, %d %B %Y"),
]
DATES = st.one_of(
    st.builds(
        lambda time, form: time.strftime(form), st.datetimes(), st.sampled_from(DATE_FORMATS)
    ),
    st.from_regex(r"20[0-9]{2}-[01][0-9]-[0-3][0-9]( [0-2][0-9]:[0-6][0-9])?", fullmatch=True),
    st.text("0123456789-/.: tapmjn@", max_size=12),
)
DATE_SCHEMA = InputSchema(
    "table", columns=[DateColumn(o, o, 19_000.0, ("soon",)) for o in ("ymd", "dmy", "mdy")]
)
ENCODE_DATES = tf.function(
    build_table_encoder(DATE_SCHEMA), [tf.TensorSpec([None], tf.string)] * 3, autograph=False
)


def encode_in_graph(schema, frame):
    tensors = [tf.constant(frame[column.name].tolist()) for column in schema.features]
    return build_table_encoder(schema)(*tensors).numpy()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(DATES, min_size=1, max_size=10))
@example(
    ["2024-02-30", "2023-02-29", "2024-02-29", "2024-01-01 24:00", "45123.5", "Soon", "N/A", ""]
)
def test_dates_encode_as_in_numpy(texts):
    expected = np.column_stack([c.encode(pd.Series(texts)) for c in DATE_SCHEMA.features])
    np.testing.assert_array_equal(ENCODE_DATES(texts, texts, texts), expected.astype("float32"))


def test_interleaved_column_types_keep_their_slots():
    columns = [
        CategoryColumn("a", ("x", "01505")),
        NumberColumn("b", offset=1e9, missing_words=("unknown",)),
        CategoryColumn("c", ("y", "x"), unknown_is_missing=True),
        NumberColumn("d"),
    ]
    frame = pd.DataFrame(
        {
            "a": ["X", "1505", "y", "n/a"],
            "b": ["1000000001.5", "Unknown", "", "abc"],
            "c": ["x", "y", "z", ""],
            "d": [" -2e3 ", "unknown", "NaN", "+.5"],
        }
    )
    nan, inf = np.nan, np.inf
    expected = [[0, 1.5, 1, -2000], [1, nan, 0, inf], [-1, nan, nan, nan], [nan, inf, nan, 0.5]]
    schema = InputSchema("table", columns=columns)
    np.testing.assert_array_equal(encode_in_graph(schema, frame), expected)
    np.testing.assert_array_equal(schema.encode(frame), expected)


@pytest.mark.parametrize("score_format", ["probability", "binary_probability", "logit"])
def test_scores_encode_as_in_numpy(score_format):
    schema = InputSchema("scores", columns=[ScoreColumn("p", 1, score_format)])
    frame = pd.DataFrame({"p": ["0", "1", "0.25", "0.999999999", "1.5", "-3", "", "abc", "-inf"]})
    np.testing.assert_allclose(encode_in_graph(schema, frame), schema.encode(frame), rtol=1e-6)


def test_input_names_are_distinct_identifiers():
    names = ["dose (mg)", "dose_mg", "Dose mg", "class", "self", "年齢", "2nd", "age"]
    assert make_identifiers(names) == [
        *("dose_mg", "dose_mg_2", "Dose_mg_3", "class_", "self_", "column_6", "column_2nd", "age")
    ]
