"""The score metadata of a format-1 model, which was implied by its class."""

import numpy as np

from keras_risan.utils.types import Json

_RANKINGS_AND_RULES = {
    "RISAN": ("blend", "|f| > rho"),
    "KernelMachine": ("margin", "|f| > rho"),
    "SelectiveNet": ("margin", "g > 0.5"),
    "DAC": ("margin", "a real class has the largest logit"),
    "MCDropout": ("margin", None),
    "SoftmaxResponse": ("margin", None),
    "ExistingClassifier": ("margin", None),
}


def infer_metadata(model_config: Json, classes: list[object] | None) -> Json | None:
    """Return the metadata record of a serialized model, or None for a class of the user's own."""
    package, _, class_name = str(model_config["registered_name"]).partition(">")
    if package != "keras_risan" or class_name not in _RANKINGS_AND_RULES:
        return None
    arguments = model_config["config"]
    ranking, rule = _RANKINGS_AND_RULES[class_name]
    if arguments.get("score") == "response":
        ranking, rule = "softmax", f"the largest probability > {1 - arguments['d']:g}"
    costs = arguments["d"] if class_name in ("RISAN", "KernelMachine") else []
    if isinstance(costs, dict):  # Keras serializes a tuple or an array as an object.
        costs = costs["config"]["value"]
    return {
        "classes": None if arguments["regression"] else classes or [0, 1],
        "ranking": ranking,
        "band_costs": np.atleast_2d(costs)[0].tolist(),
        "native_rule_description": rule,
    }
