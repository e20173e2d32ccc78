from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from support.reports import LinearPredictor, fit_table_pipeline

from keras_risan.explanation.examples import describe_examples
from keras_risan.explanation.tables import tabulate_explanations, tabulate_words
from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.text import TextColumn, decode_text
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.runs.examples import Examples
from keras_risan.selection.policy import Policy
from keras_risan.utils.errors import RisanError

SCHEMA = InputSchema("table", columns=[TextColumn("message")])


@dataclass
class KeywordPredictor(LinearPredictor):
    def compute_scores(self, x):
        texts = [decode_text(row) for row in x]
        counts = [[text.count("refund"), text.count("maybe")] for text in texts]
        return super().compute_scores(np.array(counts, "float32"))


PIPELINE = SelectivePipeline(
    SCHEMA, KeywordPredictor(np.array([4, -3])), [], Policy(thresholds=[2])
)


@pytest.fixture
def x():
    return SCHEMA.encode(pd.DataFrame({"message": ["refund now", "maybe a refund"]}))


def test_words_are_listed_for_abstained_rows(x):
    assert tabulate_explanations(PIPELINE, x, x)["words"].tolist() == ["", "maybe; refund"]


def test_words_are_empty_if_every_row_is_answered(x):
    assert tabulate_explanations(PIPELINE, x[:1], x)["words"].tolist() == [""]


def test_word_table_has_a_line_per_word(x):
    table = tabulate_words(PIPELINE, x).set_index(["row", "word"])["attribution"]
    assert table[1].to_dict() == pytest.approx({"maybe": 3, "a": 0, "refund": 2})


def test_report_case_has_the_message_and_its_words(x):
    examples = Examples(x, np.ones(2, int), np.arange(2), x)
    (cause,) = describe_examples(PIPELINE, examples)["abstained"][0]["causes"]
    assert cause == {"column": "message", "value": "maybe a refund", "words": ["maybe", "refund"]}


def test_word_table_requires_a_text_column():
    pipeline, data = fit_table_pipeline()
    with pytest.raises(RisanError, match="text column"):
        tabulate_words(pipeline, data.x[:1])
