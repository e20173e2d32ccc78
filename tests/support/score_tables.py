"""Tables of another model's scores whose true error rates are known, and runs made from them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import keras_risan as kr
from keras_risan.workflows import write_results


def make_score_table(row_count, seed=0, noisy_site=None):
    """Return calibrated probabilities and labels. At `noisy_site`, a fifth of the labels flip."""
    rng = np.random.default_rng(seed)
    probability = expit(rng.normal(0, 4, row_count))
    site = rng.choice(["north", "south", "east"], row_count)
    is_fraud = rng.random(row_count) < probability
    is_fraud ^= (site == noisy_site) & (rng.random(row_count) < 0.2)
    return pd.DataFrame(
        {
            "id": [f"T{seed}-{row}" for row in range(row_count)],
            "site": site,
            "p_fraud": probability,
            "p_ok": 1 - probability,
            "label": np.where(is_fraud, "fraud", "ok"),
        }
    )


def hide_unreviewed_labels(table, decisions):
    """Return `table` with labels only on the abstained and the spot-checked rows."""
    is_reviewed = decisions["abstain"] | decisions.get("spot_check", False)
    return table.assign(label=table["label"].where(is_reviewed.to_numpy(), ""))


def replace_slow_writers(set_attribute):
    """Replace the export and the report by files that hold only the operating point."""

    def write_export(run, transaction):
        transaction.export_path.mkdir()
        (transaction.export_path / "saved_model.pb").write_text(repr(run.policy.point))

    set_attribute(write_results, "_stage_export", write_export)
    set_attribute(write_results, "_describe_examples", lambda run: None)
    set_attribute(write_results, "_render_report", lambda run, cases: repr(run.policy.point))


def create_scores_run(row_count=3000, out="run", **options):
    return kr.calibrate(make_score_table(row_count), out=out, **(options or {"d": 0.1}))


def read_directory(directory):
    """Return the content of every file under `directory`, except its lock."""
    paths = (path for path in Path(os.fspath(directory)).rglob("*") if path.is_file())
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in paths
        if path.name != ".lock"
    }
