"""The figure rows and the stored heat maps that explain decisions on images."""

from collections.abc import Iterable

import numpy as np

from keras_risan.explanation.heatmap_plots import Panel
from keras_risan.gradcam.decision_maps import ABSTAIN_KEY, compute_decision_maps, format_class_key
from keras_risan.models.base import AbstainingModel
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.selection.policy import format_decisions
from keras_risan.selection.scores import LOW_CONFIDENCE, REASONS
from keras_risan.utils.types import Array

_DRAWN_CLASS_COUNT = 3
_MAX_STORED_CLASSES = 20


def _format_caption(outputs: dict[str, Array], index: int, band: int) -> str:
    guess, reason = outputs["best_guess"][index], outputs["reason"][index]
    guess = f"{guess:.4g}" if isinstance(guess, np.floating) else str(guess)[:30]
    details = []
    if reason in ("", REASONS[LOW_CONFIDENCE]):  # A guard's rejection has no confidence.
        details.append(f"confidence {outputs['confidence'][index]:.1%}")
    if "rho" in outputs:
        details.append(f"f = {outputs['f'][index]:.3g}, \u03c1 = {outputs['rho'][index, band]:.3g}")
    verdict = f"Abstains ({reason.replace('_', ' ')}); best guess" if reason else "Answers"
    return ", ".join([f"{verdict} {guess}", *details])


def build_panels(
    pipeline: SelectivePipeline,
    images: Iterable[Array],
    x: Array,
    layer: str | None = None,
    map: str = "grad-cam",
) -> list[tuple[Panel, dict[str, Array]]]:
    """Return for each image its figure row, and the maps to store, at the size of `x`.

    Args:
        pipeline: The pipeline of a Keras image model.
        images: The RGB images to draw, of any size.
        x: The same images, encoded for the model.
        layer: See `grad_cam`.
        map: See `grad_cam`.
    """
    assert isinstance(pipeline.predictor, AbstainingModel)
    decisions, classes = pipeline.decide(x), pipeline.classes or []
    outputs = pipeline.predictor.compute_outputs(x) | format_decisions(decisions, pipeline.classes)
    probabilities = decisions.probabilities if classes else np.zeros((len(x), 0))
    top_classes = np.argsort(-probabilities, axis=1)[:, :_DRAWN_CLASS_COUNT]
    stores_all = len(classes) <= _MAX_STORED_CLASSES
    class_indices = range(len(classes)) if stores_all else np.unique(top_classes).tolist()
    maps = compute_decision_maps(pipeline, x, layer, map, class_indices)
    results = []
    for index, image in enumerate(images):
        keys = [
            *(format_class_key(classes[top]) for top in sorted(top_classes[index])),
            ABSTAIN_KEY,
        ]
        drawn = {key: maps[key][index] for key in keys}
        stored = {key: values[index] for key, values in maps.items()} if stores_all else drawn
        caption = _format_caption(outputs, index, pipeline.policy.band)
        results.append((Panel(image, drawn, caption), stored))
    return results
