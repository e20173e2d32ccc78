"""Migration of the Keras configs that format 1 stored in `.keras` files."""

from keras_risan.utils.types import Json

_TABLE_FEATURE_KEYS = {
    "numbers": "numeric_indices",
    "median": "medians",
    "mean": "means",
    "scale": "deviations",
    "ramps": "bin_positions",
    "start": "bin_starts",
    "slope": "bin_slopes",
    "ramp_scale": "bin_amplitudes",
    "coded": "one_hot_indices",
    "code": "one_hot_codes",
    "cycles": "periodic_positions",
    "speed": "angular_frequencies",
    "gaps": "missing_indicator_indices",
}


def migrate_model_config(config: Json) -> Json:
    """Return a model's constructor arguments in the current format.

    The "fitted" record is migrated separately, since recalibration rewrites only that entry.
    """
    if "batch_norm_momentum" in config:  # Every model stores this argument since format 2.
        return config
    if not {"band", "joint", "rejection_backbone"} <= config.keys():
        return config
    # RISAN's rho had an offset, and its constant band was a single variable.
    band = "scalar" if config["band"] == "constant" else config["band"]
    return config | {"band": band, "rho_offset": 0.5}


def migrate_table_features_config(config: Json) -> Json:
    """Return the arguments of a `TableFeatures` layer in the current format."""
    if "tables" not in config:
        return config
    statistics = {_TABLE_FEATURE_KEYS[key]: value for key, value in config["tables"].items()}
    # Format 1 encoded an unknown category as missing, and did not clip dates.
    statistics |= {"category_indices": sorted(set(statistics["one_hot_indices"])), "maxima": []}
    others = {key: value for key, value in config.items() if key != "tables"}
    return others | {"statistics": statistics}
