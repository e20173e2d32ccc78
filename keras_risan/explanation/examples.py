"""The example cases of a report: abstentions with their causes, and confident errors."""

import base64
import io
from typing import Any

import numpy as np

from keras_risan.explanation.feature_attribution import (
    compute_column_attributions,
    get_feature_columns,
    rank_columns,
)
from keras_risan.explanation.tables import find_top_words
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.runs.examples import Examples
from keras_risan.selection.policy import Decisions, compute_passed_mask, compute_row_losses
from keras_risan.selection.scores import REASONS
from keras_risan.utils.types import Array, Json

_EXAMPLE_COUNT = 6
_MAX_ATTRIBUTED_COLUMNS = 200
_MAX_VALUE_LENGTH = 200
_MAX_THUMBNAIL_SIZE = 224


def _encode_png(pixels: Array) -> str:
    from PIL import Image

    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_MAX_THUMBNAIL_SIZE, _MAX_THUMBNAIL_SIZE))
    image.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _shorten_text(text: str) -> str:
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 1] + "\u2026"


def _select_abstentions(decisions: Decisions) -> Array:
    """Return the first abstentions, taking the reasons in turn so that each one is shown."""
    indices = np.flatnonzero(decisions.abstain)
    reasons = decisions.reason[indices]
    ranks = np.tril(reasons[:, None] == reasons).sum(axis=1)
    return indices[np.lexsort((reasons, ranks))[:_EXAMPLE_COUNT]]


def _add_images(pipeline: SelectivePipeline, x: Array, indices: Json, cases: Json) -> None:
    import keras

    from keras_risan.explanation.heatmap_plots import (
        blend_overlay,
        convert_to_rgb,
        make_color_scale,
    )
    from keras_risan.gradcam.decision_maps import ABSTAIN_KEY, compute_decision_maps
    from keras_risan.gradcam.feature_maps import has_feature_maps

    for name, selected in indices.items():
        for case, image in zip(cases[name], x[selected], strict=True):
            case["image"] = _encode_png(convert_to_rgb(image))
    images = x[indices["abstained"]]
    if (
        len(images)
        and keras.config.backend() == "tensorflow"
        and has_feature_maps(pipeline.predictor)
    ):
        maps = compute_decision_maps(pipeline, images, class_indices=())[ABSTAIN_KEY]
        for case, image, heat_map in zip(cases["abstained"], images, maps, strict=True):
            case["map"] = _encode_png(blend_overlay(convert_to_rgb(image), heat_map))
        cases["color_scale"] = _encode_png(make_color_scale())


def _list_causes(pipeline: SelectivePipeline, x: Array, background: Array) -> list[list[Json]]:
    """Return for each row the columns, values and words that lowered its score most."""
    columns, slices = get_feature_columns(pipeline.schema, x.shape[1])
    words = find_top_words(pipeline, x)
    if len(columns) == 1:  # The only column is the cause, even if the background is no better.
        rankings = [[0]] * len(x)
    else:
        rankings = rank_columns(compute_column_attributions(pipeline, x, background))
    return [
        [
            {
                "column": columns[index].name,
                "value": _shorten_text(columns[index].format_value(x[row, slices[index]])),
                "words": words[index][row] if index in words else [],
            }
            for index in ranking
        ]
        for row, ranking in enumerate(rankings)
    ]


def describe_examples(pipeline: SelectivePipeline, examples: Examples) -> Json:
    """Return the "abstained" cases and the confident "errors" among `examples`, for the report."""
    x, classes = examples.x, pipeline.classes
    decisions = pipeline.decide(x)
    losses, has_confidence = (
        compute_row_losses(decisions, examples.y),
        compute_passed_mask(decisions),
    )
    by_loss = np.lexsort((-decisions.score, -losses))
    indices = {
        "abstained": _select_abstentions(decisions),
        "errors": by_loss[~decisions.abstain[by_loss] & (losses[by_loss] > 0)][:_EXAMPLE_COUNT],
    }

    def format_label(value: Any) -> str:
        return str(classes[value]) if classes else f"{value:.4g}"

    def describe_case(index: int) -> Json:
        return {
            "id": str(examples.ids[index]),
            "truth": format_label(examples.y[index]),
            "guess": format_label(decisions.guess[index]),
            "confidence": float(decisions.confidence[index]) if has_confidence[index] else None,
            "reason": REASONS[decisions.reason[index]],
        }

    cases: Json = {name: [*map(describe_case, selected)] for name, selected in indices.items()}
    if x.ndim == 4:
        _add_images(pipeline, x, indices, cases)
    elif x.ndim == 2 and cases["abstained"] and len(examples.background):
        column_count = len(pipeline.column_names) or x.shape[1]
        if column_count <= _MAX_ATTRIBUTED_COLUMNS:
            causes = _list_causes(pipeline, x[indices["abstained"]], examples.background)
            for case, row_causes in zip(cases["abstained"], causes, strict=True):
                case["causes"] = row_causes
    return cases
