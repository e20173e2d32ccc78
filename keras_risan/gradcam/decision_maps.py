"""The class maps and the abstention map of an `AbstainingModel`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_risan.gradcam.maps import Target, grad_cam, normalize_maps
from keras_risan.models.base import AbstainingModel
from keras_risan.models.network import Heads
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.selection.policy import Decisions, Policy, compute_passed_mask
from keras_risan.selection.scores import INVALID_INPUT, Scores
from keras_risan.utils.types import Array, Tensor

ABSTAIN_KEY = "abstain"


def format_class_key(label: Any) -> str:
    return f"{label} (class)" if str(label) == ABSTAIN_KEY else str(label)


def make_class_target(index: int) -> Target:
    """Return the target of a class: its logit minus the mean logit, on the auxiliary head if any.

    RISAN's paper explains the sigmoid, whose gradient has the same direction but saturates.
    """

    def compute_centered_logit(heads: Heads) -> Tensor:
        logits = heads["auxiliary" if "auxiliary" in heads else "logits"]
        return logits[:, index] - ops.mean(logits, axis=1)

    return compute_centered_logit


def _make_score_target(policy: Policy, sign: float) -> Target:
    """Return `sign` times the score that `policy` thresholds."""

    def compute_score(heads: Heads) -> Tensor:
        if policy.thresholds is None:
            return sign * heads["margin"][:, policy.band]
        return sign * policy.decide(Scores.from_outputs(heads), ops).score

    return compute_score


def combine_conflicting_evidence(supporting: Array, opposing: Array, decisions: Decisions) -> Array:
    """Return the evidence against answering, plus the part of the evidence for it that it cancels.

    For two classes `opposing` alone is close to the losing class's map, and shows only one side of
    the conflict. The result is relative to the strongest evidence on either side, so that a
    negligible conflict is not amplified.
    """
    supporting_mass, opposing_mass = (
        maps.sum(axis=(1, 2), keepdims=True) for maps in (supporting, opposing)
    )
    canceled_share = np.minimum(opposing_mass, supporting_mass) / np.maximum(supporting_mass, 1e-30)
    # Grad-CAM omits bias terms, which also cancel evidence. The odds of error include them.
    error_odds = 1 / np.maximum(decisions.confidence, 0.5) - 1
    error_odds = (error_odds * compute_passed_mask(decisions)).astype("float32")
    conflict = opposing + np.maximum(canceled_share, error_odds[:, None, None]) * supporting
    return normalize_maps(np.stack([conflict, supporting], axis=1), (1, 2, 3))[:, 0]


def compute_abstention_scales(decisions: Decisions) -> Array:
    """Return 1 for an abstention, and for an answer twice its probability of being wrong."""
    scales = np.where(decisions.abstain, 1, np.minimum(1, 2 * (1 - decisions.confidence)))
    return scales.astype("float32")


def compute_decision_maps(
    pipeline: SelectivePipeline,
    x: Array,
    layer: str | None = None,
    map: str = "grad-cam",
    class_indices: Sequence[int] | None = None,
) -> dict[str, Array]:
    """Return maps from 0 to 1 of shape (images, height, width), by class name and `abstain`.

    The class maps of one image share a scale. An invalid image has only zeros.
    """
    model, policy, classes = pipeline.predictor, pipeline.policy, pipeline.classes or []
    assert isinstance(model, AbstainingModel)
    class_indices = range(len(classes)) if class_indices is None else class_indices
    targets = [make_class_target(index) for index in class_indices]
    decisions = pipeline.decide(x)
    rejection_network = getattr(model, "rejection_backbone", None)
    if rejection_network is None:
        targets += [_make_score_target(policy, 1.0), _make_score_target(policy, -1.0)]
        maps = grad_cam(model, x, targets, layer, map=map)
        class_maps = maps[:, :-2]
        abstention_maps = combine_conflicting_evidence(maps[:, -2], maps[:, -1], decisions)
    else:  # RISAN's Fig. 9 explains abstention by Grad-CAM of rho in the rejection network.
        rho_target = [lambda heads: heads["rho"][:, policy.band]]
        rho_maps = grad_cam(model, x, rho_target, None, [rejection_network], map)[:, 0]
        abstention_maps = normalize_maps(rho_maps, (1, 2))
        class_maps = grad_cam(model, x, targets, layer, map=map) if targets else x[:, :0]

    is_valid = (decisions.reason != INVALID_INPUT)[:, None, None]
    class_maps = normalize_maps(class_maps, (1, 2, 3)) if len(class_indices) else class_maps
    named_maps = {
        format_class_key(classes[class_index]): class_maps[:, position] * is_valid
        for position, class_index in enumerate(class_indices)
    }
    scales = compute_abstention_scales(decisions)[:, None, None] * is_valid
    return named_maps | {ABSTAIN_KEY: abstention_maps * scales}
