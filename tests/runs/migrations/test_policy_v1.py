import json
from pathlib import Path

import numpy as np
from support.selection import draw_labeled_scores, make_metadata

from keras_risan.runs.migrations.policy_v1 import migrate_policy
from keras_risan.selection.calibration import fit_policy
from keras_risan.selection.guards.base import GuardInputs
from keras_risan.selection.guards.registry import deserialize_guard
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Policy

METRICS_PATH = Path(__file__).parents[2] / "stored_runs/v1-guarantee/metrics.json"
RECORD = json.loads(METRICS_PATH.read_text())["policy"]


def test_guard_keeps_its_ranges_and_present_count():
    (guard,) = map(deserialize_guard, migrate_policy(RECORD)[1])
    rows = np.tile(np.float32(RECORD["guard"]["low"]), (3, 1))
    rows[1, 4], rows[2, 1:] = 1e5, np.nan
    assert guard.check_rows(GuardInputs(rows)).is_rejected.tolist() == [False, True, True]


def test_stored_guarantee_counts_as_an_attempt_on_its_rows():
    policy = Policy.from_json(migrate_policy(RECORD)[0])
    assert policy.thresholds == RECORD["thresholds"]
    for row_count, expected in ((RECORD["certificate"]["rows"], 2), (1000, 1)):
        rows = draw_labeled_scores(row_count, 1)
        point = OperatingPoint(max_error=0.2)
        fitted = fit_policy(make_metadata(), point, draw_labeled_scores(100), rows, (), policy)
        assert fitted.certificate["attempt_count"] == expected
