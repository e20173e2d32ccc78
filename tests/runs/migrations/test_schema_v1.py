import numpy as np
import pandas as pd

from keras_risan.inputs.schema import InputSchema
from keras_risan.runs.migrations.schema_v1 import migrate_schema

COLUMNS = [
    ("weight", "number", ["unknown"], ",", 100.0, "kg"),
    ("street", "category", ["weg", "straße", "other.."], "", 0.0, ""),
    ("seen", "date", [], "dmy", 10.0, ""),
    ("note", "text", [], "", 0.0, ""),
]
KEYS = ("name", "kind", "categories", "format", "offset", "unit")
RECORD = {
    "kind": "table",
    "shape": [3],
    "dtype": "float32",
    "columns": [dict(zip(KEYS, column, strict=True)) for column in COLUMNS],
    **dict.fromkeys(("target", "id_column", "path_column", "group_column")),
    "resize": False,
    "white": 0.0,
}


def test_a_format_1_table_encodes_as_it_did():
    frame = pd.DataFrame(
        {
            "weight": ["1.100,5 kg", "unknown", "70"],
            "street": ["Straße", "other…", "Allee"],
            "seen": ["01/02/1970", "", "1970-01-11"],
        }
    )
    x = InputSchema.from_json(migrate_schema(RECORD)).encode(frame)
    np.testing.assert_array_equal(x, [[1000.5, 1, 21], [np.nan, 2, np.nan], [-30, np.nan, 0]])


def test_the_pixel_scale_is_renamed():
    record = RECORD | {"kind": "image", "shape": [8, 8, 3], "columns": [], "white": 255.0}
    assert InputSchema.from_json(migrate_schema(record)).max_pixel_value == 255
