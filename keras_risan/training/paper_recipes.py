"""The published networks and schedules, keyed by data set."""

from dataclasses import replace
from typing import Any

from keras_risan.training.recipe import Augmentation, Recipe

# The papers end with the last epoch, so only a clear deterioration restores an earlier one.
_EVIDENCE = 3.0


def _build_risan_vgg(epochs: int, batch_size: int, alpha: float, gamma: float = 1e-3) -> Recipe:
    """RISAN's Appendix A.4 and Table 1, with the authors' code where those are silent."""
    return Recipe(
        "paper",
        "vgg16",
        epochs,
        batch_size,
        "sgd",
        0.1,
        weight_decay=1e-4,
        dense_decay=1e-7,
        learning_rate_decay=1e-6,
        schedule="halve-on-plateau",
        period=20,
        # With a small gamma the validation loss falls for as long as |f| grows, so no plateau comes.
        max_period=25,
        keep_best=True,
        evidence=_EVIDENCE,
        augmentation=Augmentation(shift=0.1, rotation=15, flip=True),
        refresh_batch_norm=True,
        heads={
            "hidden": (512, 256, 128),
            "rejection_hidden": (512, 256, 64),
            "head_dropout": 0.5,
            "batch_norm_momentum": 0.99,
        },
        methods={
            "RISAN": {"joint": True, "alpha": alpha, "gamma": gamma},
            "risan-na": {"gamma": 1e-3},
        },
    )


def _build_risan_dense(
    layer_count: int = 3, gamma: float = 1.0, dropout: float = 0.1, **constant_band: Any
) -> Recipe:
    """Appendix A.4. benchmarks/constant_band.py selects what it leaves open, for each data set."""
    return Recipe(
        "paper",
        "mlp",
        100,
        32,
        "adagrad",
        1e-3,
        widths=(64,) * layer_count,
        dropout=dropout,
        batch_norm=True,
        keep_best=True,
        evidence=_EVIDENCE,
        methods={
            "RISAN": {"joint": True, "gamma": gamma},
            "risan-const": {"rejection_hidden": (64, 64), **constant_band},
        },
    )


SELECTIVENET_VGG = replace(
    _build_risan_vgg(300, 128, alpha=0.7),
    weight_decay=5e-4,
    dense_decay=5e-4,
    schedule="halve-every",
    period=25,
    max_period=0,
    heads={
        "hidden": (512,),
        "rejection_hidden": (512,),
        "head_dropout": 0.5,
        "rejection_dropout": 0.0,
        "batch_norm_momentum": 0.99,
    },
    methods={
        "RISAN": {"joint": True, "alpha": 0.7, "gamma": 1e-3},
        "SelectiveNet": {"shared_hidden": True, "selection_scale": 0.1},
    },
)
_SELECTIVENET_DENSE = Recipe(
    "paper",
    "mlp",
    800,
    256,
    "adam",
    5e-4,
    widths=(64,),
    batch_norm=True,
    keep_best=True,
    evidence=_EVIDENCE,
    heads={"rejection_hidden": (16,)},
)
_RISAN_VGG = _build_risan_vgg(250, 64, alpha=0.7)
# For data that the papers do not use, by the kind of task.
GENERAL_PAPER_RECIPES = {
    "image": _RISAN_VGG,
    "classification": _build_risan_dense(),
    "regression": _SELECTIVENET_DENSE,
}
PAPER_RECIPES = {
    "cifar": _RISAN_VGG,
    "mnist": _build_risan_vgg(150, 64, alpha=0.7),
    "cats-vs-dogs": _build_risan_vgg(250, 128, alpha=0.9),
    "cbis-ddsm": _build_risan_vgg(250, 64, alpha=0.7, gamma=1.0),
    "ionosphere": _build_risan_dense(gamma=2.0),
    # Batch norm centers f, and Adagrad at this rate cannot shift it to the class ratio of 71:29.
    "ilpd": _build_risan_dense(prior_gain=2.0),
    "phishing": _build_risan_dense(layer_count=4),
    "sine": _build_risan_dense(dropout=0.5),
    "cifar10": SELECTIVENET_VGG,
    "svhn": SELECTIVENET_VGG,
    "concrete": _SELECTIVENET_DENSE,
}
