"""Format 1 to 2: the settings, the recipe and the training history."""

from keras_risan.utils.types import Json


def migrate_config(config: Json) -> Json:
    """Return `config` with the renamed settings, and a recipe that builds the same network."""
    settings = dict(config["settings"])
    settings["read_options"] = settings.pop("reading")
    if (recipe := config["recipe"]) is not None:
        # Format 1 started rho at 0.5, and its constant band was one scalar.
        methods = dict(recipe["methods"])
        if methods.get("RISAN", {}).get("joint"):
            methods["RISAN"] = methods["RISAN"] | {"rho_offset": 0.5}
        methods["risan-const"] = {"band": "scalar", "rho_offset": 0.5}
        recipe = recipe | {"methods": methods, "extrapolate_dates": True}
    return config | {"settings": settings, "recipe": recipe}


def migrate_history(history: list[Json]) -> list[Json]:
    return [
        {
            "validation_loss" if name == "held_out_loss" else name: value
            for name, value in epoch.items()
        }
        for epoch in history
    ]
