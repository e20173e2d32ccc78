"""Fitting a `Policy` to held-out scores."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_risan import metrics
from keras_risan.selection.attempts import record_attempt
from keras_risan.selection.certification import certify_policy
from keras_risan.selection.operating_point import PER_CLASS, OperatingPoint
from keras_risan.selection.policy import Policy, compute_passed_mask
from keras_risan.selection.probabilities import fit_probabilities
from keras_risan.selection.risk_control import require_certifiable
from keras_risan.selection.scores import LabeledScores, ScoreMetadata
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.selection.thresholds import fit_cost_threshold, fit_coverage_threshold
from keras_risan.utils.errors import RisanError, format_option, make_unknown_choice_error

logger = logging.getLogger(__name__)

REFERENCE_SHARE = 0.2


def find_subgroup_index(per: str | None, column_names: Sequence[str]) -> int | None:
    """Return the index of the column `per` in `column_names`, or None for no column or "class"."""
    if per is None or per == PER_CLASS:
        return None
    if per in column_names:
        return column_names.index(per)
    matches = [i for i, name in enumerate(column_names) if name.casefold() == per.casefold()]
    if len(matches) == 1:
        return matches[0]
    error = make_unknown_choice_error("`per` column", per, [PER_CLASS, *column_names])
    raise RisanError(f"{error} It must be a number, category or date column that the model reads.")


def select_band(metadata: ScoreMetadata, d: float | None) -> int:
    """Return the band that was trained for the cost nearest to `d`."""
    if d is None or not len(metadata.band_costs):
        return 0
    return int(np.abs(np.subtract(metadata.band_costs, d)).argmin())


def fit_ranking(
    metadata: ScoreMetadata, point: OperatingPoint, rows: LabeledScores, keeps_ranking: bool = False
) -> Policy:
    """Return the policy for `point` with calibrated probabilities, and no threshold yet."""
    is_raw = point.rule == "raw"
    policy = Policy(point, select_band(metadata, point.d), rejects_out_of_distribution=not is_raw)
    if not compute_passed_mask(policy.decide(rows.scores)).any():
        raise RisanError(
            f"None of the {len(rows):,} calibration rows passes the guards: each is empty, "
            "unparsable, or far from the training data. Check the scale and the columns."
        )
    policy = fit_probabilities(
        policy, rows, "margin" if is_raw else metadata.ranking, keeps_ranking
    )
    if metadata.classes is None:
        return policy
    return replace(policy, cost_matrix=point.build_cost_matrix(metadata.classes))


def _fit_guarantee(
    metadata: ScoreMetadata,
    point: OperatingPoint,
    calibration: LabeledScores,
    certification: LabeledScores | None,
    subgroups: Sequence[Subgrouping],
) -> tuple[Policy, LabeledScores]:
    """Return the certified policy and the rows that certified it."""
    assert metadata.classes is not None
    subgroup_index = find_subgroup_index(point.per, [item.name for item in subgroups])
    reference: LabeledScores | None = calibration
    if certification is None and metadata.ranking == "softmax":
        # The softmax response ranks rows without any label, so every row can certify.
        certification, reference = calibration, None
    elif certification is None:
        share = 1 - REFERENCE_SHARE
        require_certifiable(point, calibration.y, calibration.groups, metadata.classes, share)
        is_reference, is_certifying = calibration.split_groups(REFERENCE_SHARE)
        reference, certification = calibration[is_reference], calibration[is_certifying]
    require_certifiable(point, certification.y, certification.groups, metadata.classes)
    if reference is None:
        policy = fit_ranking(metadata, point, certification, keeps_ranking=True)
    else:
        policy = fit_ranking(metadata, point, reference)
    policy = replace(policy, subgroup_index=subgroup_index)
    policy = certify_policy(policy, certification, reference, metadata.classes, subgroups)
    return policy, certification


def fit_policy(
    metadata: ScoreMetadata,
    point: OperatingPoint,
    calibration: LabeledScores,
    certification: LabeledScores | None = None,
    subgroups: Sequence[Subgrouping] = (),
    previous_policy: Policy | None = None,
) -> Policy:
    """Calibrate the probabilities, and set the threshold that `point` requires.

    Args:
        metadata: The properties of the predictor; `SelectivePipeline.metadata`.
        point: The requested operating point.
        calibration: Out-of-sample scores, with guard results.
        certification: For a guarantee, rows that had no other role. If None, it is drawn from
            `calibration`, which then must have had no role in training.
        subgroups: The subgroupings that `point.per` may name.
        previous_policy: The policy being replaced. Its certification attempts are carried over.

    Returns:
        The policy. If a guarantee cannot be certified, its certificate says so and it abstains.

    Raises:
        RisanError: If `point` does not suit the predictor, or the rows are too few or all invalid.
    """
    point = point.resolve(metadata.classes)
    if point.rule == "raw" and metadata.native_rule_description is None:
        raise RisanError(
            'This method has no native rule for `rule="raw"`. Use `rule="calibrated"`.'
        )
    attempts = previous_policy.certification_attempts if previous_policy else ()
    rows = calibration
    if point.rate:
        policy, rows = _fit_guarantee(metadata, point, calibration, certification, subgroups)
        policy = record_attempt(policy, rows, attempts)
    else:
        policy = replace(fit_ranking(metadata, point, rows), certification_attempts=attempts)

    if point.rule != "raw" and point.coverage is not None:
        policy = fit_coverage_threshold(policy, rows, point.coverage, metadata.guard_rejection_rate)
        if metadata.guard_rejection_rate and not policy.rejects_out_of_distribution:
            logger.warning(
                "Warning: the out-of-distribution guard is off, since "
                f"{format_option('coverage', point.coverage)} cannot be met with it."
            )
        return replace(policy, expected_coverage=point.coverage)
    if point.rule != "raw" and point.review_cost is not None:
        policy = fit_cost_threshold(policy, rows, point.review_cost)
    coverage = metrics.coverage(policy.decide(rows.scores).abstain, rows.weights)
    return replace(policy, expected_coverage=coverage)
