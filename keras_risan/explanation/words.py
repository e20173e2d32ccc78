"""Occlusion attributions for a text column: which words lowered a row's decision score."""

import re

import numpy as np
import pandas as pd

from keras_risan.explanation.feature_attribution import compute_decision_scores
from keras_risan.inputs.table.text import UNSPACED_SCRIPTS, decode_text
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.utils.types import Array

MAX_OCCLUSIONS = 64
_PUNCTUATION = (
    r"!-&(-,./:-@\[-`{-~"  # ASCII, except the apostrophe and the hyphen.
    r"\u00a1\u00bf\u060c\u061f\u0964\u2012-\u2018\u201a-\u2027\u3001-\u3003\uff01\uff0c\uff1f"
)
_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]{{1,2}}|[^ {_PUNCTUATION}{UNSPACED_SCRIPTS}]+")

type Span = tuple[int, int]


def find_occlusion_spans(text: str) -> list[list[Span]]:
    """Return the groups of character spans to remove together.

    A group is every occurrence of one word; in a script without spaces, a word is two characters.
    A text with more than `MAX_OCCLUSIONS` distinct words is cut into that many passages instead.
    """
    matches = list(_WORD.finditer(text))
    occurrences: dict[str, list[Span]] = {}
    for match in matches:
        occurrences.setdefault(match[0].casefold(), []).append(match.span())
    if len(occurrences) <= MAX_OCCLUSIONS:
        return list(occurrences.values())
    passages = np.array_split(np.array([match.span() for match in matches]), MAX_OCCLUSIONS)
    return [[(int(spans[0, 0]), int(spans[-1, 1]))] for spans in passages]


def _remove_spans(text: str, spans: list[Span]) -> str:
    for start, end in reversed(spans):
        text = text[:start] + text[end:]
    return text


def compute_word_attributions(
    pipeline: SelectivePipeline, x: Array, column_index: int
) -> list[list[tuple[str, float]]]:
    """Return each row's words in reading order, with the rise of its score when one is removed.

    A positive attribution means that the word moved the row towards abstention. The unit is that
    of `compute_decision_scores`. A missing text has no words.

    Args:
        pipeline: A pipeline whose schema has a text column.
        x: The encoded rows.
        column_index: The text column's index in `pipeline.schema.features`.
    """
    assert pipeline.schema is not None
    column = pipeline.schema.features[column_index]
    slots = pipeline.schema.feature_slices[column_index]
    attributions = []
    for row in np.asarray(x, "float32"):
        text = decode_text(row[slots])
        groups = find_occlusion_spans(text)
        variants = np.tile(row, (len(groups) + 1, 1))
        shortened = pd.Series([_remove_spans(text, spans) for spans in groups], dtype="str")
        variants[1:, slots] = column.encode(shortened)
        scores = compute_decision_scores(pipeline, variants)
        rises = np.nan_to_num(scores[1:] - scores[0]).tolist()
        words = [text[slice(*spans[0])] for spans in groups]
        attributions.append(list(zip(words, rises, strict=True)))
    return attributions


def rank_words(attributions: list[tuple[str, float]], max_count: int = 5) -> list[str]:
    """Return the words of one row with the largest positive attributions, largest first."""
    ranked = sorted(attributions, key=lambda pair: -pair[1])[:max_count]
    return [word for word, attribution in ranked if round(attribution, 3) > 0]
