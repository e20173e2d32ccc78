"""Migration of a format-1 policy, which contained the input guard."""

from keras_risan.utils.types import Json


def migrate_policy(record: Json) -> tuple[Json, list[Json]]:
    """Return the current policy record and the guard records for a format-1 policy `record`."""
    policy, guard, point = dict(record), record["guard"], record["point"] | {"per": None}
    del policy["guard"]
    attempts = []
    if certificate := record["certificate"]:
        policy["certificate"] = certificate | {"attempt_count": 1, "joint_delta": point["delta"]}
        # Format 1 stored only the number of certification rows, which must identify them.
        attempts = [{"key": "", "delta": point["delta"], "group_count": certificate["rows"]}]
    policy |= {
        "point": point,
        "subgroup_index": None,
        "rejects_out_of_distribution": False,
        "certification_attempts": attempts,
    }
    range_guard = {
        "kind": "input_range",
        "low": guard["low"],
        "high": guard["high"],
        "range_tolerance": guard["reach"],
        "min_present_count": guard["least_known"],
        "min_contrast": guard["least_contrast"],
        "unbounded_indices": [],
    }
    return policy, [range_guard]
