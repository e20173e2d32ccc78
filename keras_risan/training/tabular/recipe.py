"""The stacked ensemble's defaults, which depend only on the size and shape of the table."""

from dataclasses import replace

import numpy as np

from keras_risan.training.recipe import Recipe


def adapt_recipe_for_stacking(recipe: Recipe, row_count: int, class_count: int) -> Recipe:
    """Return `recipe` with the fold count and the settings of the network member."""
    has_many_classes, is_tall = class_count > 10, row_count > 100_000
    is_large = has_many_classes or is_tall
    widths = (256, 256) if is_large else (128, 64) if class_count > 2 else (96, 48)
    return replace(
        recipe,
        members=5,
        epochs=int(np.clip(6e6 / row_count, 4, 25 if has_many_classes else 20)),
        batch_size=int(np.clip(row_count / 5, 16, 2048 if is_tall else 512)),
        optimizer="muon",
        learning_rate=1e-2,
        widths=widths,
        dropout=0.1 if is_tall else 0.25,
        bins=12,
        weight_decay=float(np.clip(6_000 / row_count, 0.05, 1.0)),
        patience=6 if is_large else 4,
    )
