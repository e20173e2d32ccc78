"""Parquet files, whose columns keep their stored types."""

from collections.abc import Iterator

import pandas as pd

from keras_risan.data.readers import layout
from keras_risan.data.readers.layout import TableFile
from keras_risan.utils.errors import RisanError


def read_parquet(file: TableFile) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(file.path) as parquet:
        column_count = parquet.metadata.num_columns
        layout.check_column_count(column_count)
        if not parquet.metadata.num_rows or not column_count:
            raise RisanError(f"{file.path.name} has a header and no rows.")
        for batch in parquet.iter_batches(max(1, layout.CELLS_PER_CHUNK // column_count)):
            frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
            yield frame.drop(columns="__index_level_0__", errors="ignore")
