"""Migration of a format-1 input schema."""

import unicodedata

from keras_risan.inputs.table.cells import fold_text
from keras_risan.utils.types import Json


def _migrate_column(record: Json) -> Json:
    # Format 1 lowercased, where format 2 folds case. Its other steps have been applied already.
    words = [unicodedata.normalize("NFC", fold_text(word)) for word in record["categories"]]
    numeric = {"offset": record["offset"], "missing_words": words}
    fields: dict[str, Json] = {
        "number": numeric | {"decimal_separator": record["format"] or ".", "unit": record["unit"]},
        "date": numeric | {"order": record["format"]},
        "category": {"categories": words, "unknown_is_missing": True},
    }
    return {"kind": record["kind"], "name": record["name"]} | fields.get(record["kind"], {})


def migrate_schema(record: Json) -> Json:
    """Return the format-2 record of a format-1 `spec` record."""
    migrated = {key: value for key, value in record.items() if key != "white"}
    columns = [_migrate_column(column) for column in record["columns"]]
    return migrated | {"columns": columns, "max_pixel_value": record["white"]}
