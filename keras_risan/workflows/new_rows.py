"""New labeled rows for an existing run: read, scored, and checked for reuse and selection bias."""

import logging
from dataclasses import replace

import numpy as np

from keras_risan.data.dataset import Dataset
from keras_risan.data.options import DISABLED, ReadOptions
from keras_risan.data.sources import Source, iterate_input_batches, load_labeled_data
from keras_risan.data.splits import compute_linked_groups
from keras_risan.inputs.schema import InputSchema
from keras_risan.runs.score_store import TEST
from keras_risan.selection.assumptions import detect_selection_bias
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import LabeledScores, Scores
from keras_risan.utils.errors import GuaranteeError, RisanError
from keras_risan.utils.types import Array
from keras_risan.workflows.run import Run

logger = logging.getLogger(__name__)

_SELECTION_LEVEL = 1e-4
_MIN_LABELING_RATIO = 1.1
_MAX_CHECKED_VERSIONS = 12


def read_new_rows(run: Run, source: Source, schema: InputSchema, options: ReadOptions) -> Dataset:
    """Read labeled rows with the options that the run was trained with, unless given others."""
    stored = run.config["settings"]["read_options"]
    options = replace(
        options,
        group=options.group or (DISABLED if stored["group"] == DISABLED else None),
        data_dir=options.data_dir or stored["data_dir"],
    )
    data = load_labeled_data(source, schema, run.config["classes"], options)
    for note in data.notes:
        logger.info(note)
    has_copies = data.links_duplicates and run.score_store.links_duplicates and data.x.size > 0
    return replace(data, links_duplicates=has_copies)


def score_new_rows(run: Run, data: Dataset, weights: Array | None = None) -> LabeledScores:
    scores = run.pipeline.compute_scores(data.x)
    groups = compute_linked_groups(data)
    return LabeledScores(scores, data.y, groups, weights=weights, times=data.times)


def drop_used_rows(
    data: Dataset, rows: LabeledScores, is_used: Array
) -> tuple[Dataset, LabeledScores]:
    if is_used.all():
        raise RisanError("The run has already used every one of these rows. Give it new ones.")
    if not is_used.any():
        return data, rows
    logger.info(f"Left out {is_used.sum():,} rows that the run has already used.")
    return data.take(~is_used), rows[~is_used]


def list_published_policies(run: Run) -> list[Policy]:
    """Return the policies that may have made recent decisions, latest first."""
    entries = run.metrics["versions"][::-1][:_MAX_CHECKED_VERSIONS]
    return [Policy.from_json(entry["policy"]) for entry in entries]


def make_selection_error(description: str) -> GuaranteeError:
    return GuaranteeError(
        f"The labeled rows were selected by the model's own decisions: {description}. They do not "
        "represent new rows. Label a random sample of all rows, or predict with `spot_check` and "
        "pass that output as `decisions`."
    )


def detect_dependent_labeling(
    run: Run, source: Source, options: ReadOptions, labeled: Scores
) -> str | None:
    """Compare the labeled rows of `source` with its unlabeled ones; describe any dependence."""
    from scipy.stats import fisher_exact

    policies = list_published_policies(run)

    def count_decisions(scores: Scores) -> Array:
        return np.array([np.bincount(p.decide(scores).abstain, minlength=2) for p in policies])

    batches = iterate_input_batches(source, run.schema, options)
    totals = sum(count_decisions(run.pipeline.compute_scores(batch.x)) for batch in batches)
    for total, counts in zip(np.asarray(totals), count_decisions(labeled), strict=True):
        shares = counts / np.maximum(total, 1)
        if (total < counts).any() or shares.max() < _MIN_LABELING_RATIO * shares.min():
            continue
        if fisher_exact([counts, total - counts]).pvalue < _SELECTION_LEVEL:
            return (
                f"{shares[1]:.0%} of the abstained rows have a label, and {shares[0]:.0%} of the "
                "answered rows"
            )
    return None


def detect_selected_rows(run: Run, scores: Scores) -> str | None:
    """Describe how `scores` differ from the test rows at any published threshold, if they do."""
    reference = run.score_store.select_role(TEST).scores
    descriptions = (
        detect_selection_bias(policy, reference, scores) for policy in list_published_policies(run)
    )
    return next(filter(None, descriptions), None)
