"""Explanations of decisions on table rows, by column and by word."""

import numpy as np
import pandas as pd

from keras_risan.explanation.feature_attribution import compute_column_attributions, rank_columns
from keras_risan.explanation.words import compute_word_attributions, rank_words
from keras_risan.inputs.table.text import TextColumn
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array

_DECISION_FIELDS = ("abstain", "best_guess", "confidence", "reason")


def get_text_column_indices(pipeline: SelectivePipeline) -> list[int]:
    features = pipeline.schema.features if pipeline.schema else []
    return [index for index, column in enumerate(features) if isinstance(column, TextColumn)]


def find_top_words(pipeline: SelectivePipeline, x: Array) -> dict[int, list[list[str]]]:
    """Return, by text column index, the words that lowered each row's score most."""
    return {
        index: [rank_words(row) for row in compute_word_attributions(pipeline, x, index)]
        for index in get_text_column_indices(pipeline)
    }


def tabulate_words(pipeline: SelectivePipeline, x: Array) -> pd.DataFrame:
    """Return a line per word of each text cell, with the row's index in `x`."""
    if not (column_indices := get_text_column_indices(pipeline)):
        raise RisanError("`words=True` requires a model with a text column; this one has none.")
    records = [
        (row, pipeline.column_names[index], word, attribution)
        for index in column_indices
        for row, pairs in enumerate(compute_word_attributions(pipeline, x, index))
        for word, attribution in pairs
    ]
    return pd.DataFrame(records, columns=["row", "column", "word", "attribution"])


def tabulate_explanations(pipeline: SelectivePipeline, x: Array, background: Array) -> pd.DataFrame:
    """Return each row's decision, its leading causes, and the attribution of every column."""
    outputs = pipeline.predict(x)
    attributions = compute_column_attributions(pipeline, x, background)
    table = pd.DataFrame({name: outputs[name] for name in _DECISION_FIELDS})
    table["pushed_most"] = [
        "; ".join(attributions.columns[top]) for top in rank_columns(attributions)
    ]
    abstained_indices = np.flatnonzero(outputs["abstain"])
    if words_by_column := find_top_words(pipeline, x[abstained_indices]):
        words = np.full(len(x), "", object)
        words[abstained_indices] = [
            "; ".join(word for cell in row for word in cell)
            for row in zip(*words_by_column.values(), strict=True)
        ]
        table["words"] = words
    return pd.concat([table, attributions.round(3).add_prefix("push: ")], axis=1)
