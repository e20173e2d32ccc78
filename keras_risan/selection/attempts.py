"""The record of guarantees requested on the same rows, whose failure probabilities add up."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores
from keras_risan.utils.types import Array, Json

_SKETCH_SIZE = 32
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _mix_hashes(hashes: Array, values: Array) -> Array:
    hashes = (hashes ^ values.astype("uint64")) * _HASH_MULTIPLIER
    return np.asarray(hashes ^ (hashes >> np.uint64(29)))


def _hash_distinct_rows(rows: LabeledScores) -> Array:
    """Return a sorted 48-bit hash per distinct pair of logits and label, and of its frequency.

    The frequency distinguishes two samples of a source that has few distinct scores.
    """
    hashes = np.ones(len(rows), "uint64")
    for column in (*np.asarray(rows.scores.logits, "float32").view("uint32").T, rows.y):
        hashes = _mix_hashes(hashes, column)
    distinct, counts = np.unique(hashes, return_counts=True)
    return np.sort(_mix_hashes(distinct, counts) >> np.uint64(16))


def _shares_rows(attempt: Json, rows: LabeledScores, hashes: Array) -> bool:
    if "row_sketch" not in attempt:
        masks = [np.ones(len(rows), bool), *(rows.y == label for label in np.unique(rows.y))]
        return any(len(np.unique(rows.groups[mask])) == attempt["group_count"] for mask in masks)
    # The smallest hashes are a uniform sample of the earlier rows. Where scores repeat, some of
    # them recur by chance.
    min_overlap = 0.05 if len(hashes) > 0.95 * len(rows) else 0.5
    return bool(np.isin(np.array(attempt["row_sketch"], "uint64"), hashes).mean() >= min_overlap)


def record_attempt(policy: Policy, rows: LabeledScores, earlier_attempts: Sequence[Json]) -> Policy:
    """Return the certified `policy` with this attempt recorded, and counted in its certificate.

    `joint_delta` bounds the probability that any guarantee requested on these rows fails, and so
    also for one chosen after seeing them all. Repeating a request repeats its result, so it counts
    once.
    """
    assert policy.certificate is not None
    hashes = _hash_distinct_rows(rows)
    weights = np.round([*policy.head_weights, *policy.class_bias, *policy.score_weights], 4)
    request = json.dumps([policy.point.to_json(), weights.tolist()]).encode()
    key, delta = hashlib.sha256(request + hashes.tobytes()).hexdigest()[:16], policy.point.delta
    attempt = {"key": key, "delta": delta, "row_sketch": hashes[:_SKETCH_SIZE].tolist()}
    others = [other for other in earlier_attempts if other["key"] != key]
    deltas = [delta, *(other["delta"] for other in others if _shares_rows(other, rows, hashes))]
    counts = {"attempt_count": len(deltas), "joint_delta": min(round(sum(deltas), 12), 1.0)}
    return replace(
        policy, certificate=policy.certificate | counts, certification_attempts=[*others, attempt]
    )
