"""The user's settings for one training."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from keras_risan.data.options import ReadOptions
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.utils.errors import make_parameter_error, make_unknown_choice_error
from keras_risan.utils.types import Json

MIN_EFFORT, MAX_EFFORT = 0.05, 16
_PATH_OPTIONS = ("test", "data_dir")


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `kr.train`, which documents them, grouped and validated.

    `band_costs` holds every cost that was given as `d`; the first is the operating point.
    """

    point: OperatingPoint = field(default_factory=OperatingPoint)
    read_options: ReadOptions = field(default_factory=ReadOptions)
    method: Any = None
    recipe: str | None = None
    backbone: Any = None
    fine_tune: bool = False
    effort: float = 1.0
    epochs: int | None = None
    seed: int = 0
    augment: str = "default"
    flip_labels: float = 0.0
    devices: int = 1
    overrides: Mapping[str, Any] = field(default_factory=dict)
    band_costs: Sequence[float] = ()
    callbacks: Sequence[Any] = ()
    tensorboard: bool = False

    def __post_init__(self) -> None:
        constraints = {
            "effort": (
                f"from {MIN_EFFORT} to {MAX_EFFORT}",
                MIN_EFFORT <= self.effort <= MAX_EFFORT,
            ),
            "epochs": ("at least 1", self.epochs is None or self.epochs >= 1),
            "seed": ("in [0, 2**32)", 0 <= self.seed < 2**32),
            "flip_labels": ("in [0, 1)", 0 <= self.flip_labels < 1),
            "augment": ("'default' or 'none'", self.augment in ("default", "none")),
            "recipe": ("'paper' or 'fast'", self.recipe in (None, "paper", "fast")),
        }
        for name, (constraint, is_valid) in constraints.items():
            if not is_valid:
                raise make_parameter_error(name, constraint, getattr(self, name))

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Group flat keyword arguments. None selects the default."""
        groups = [{f.name for f in fields(group)} for group in (OperatingPoint, ReadOptions, cls)]
        for name in options.keys() - set.union(*groups):
            raise make_unknown_choice_error("option", name, sorted(set.union(*groups)))
        values = {
            name: os.path.abspath(os.path.expanduser(value)) if name in _PATH_OPTIONS else value
            for name, value in options.items()
            if value is not None
        }
        if "d" in values:
            costs = [float(OperatingPoint(d=d).d or 0) for d in np.ravel(values["d"]).tolist()]
            values |= {"d": costs[0], "band_costs": costs}
        point, read_options, other = (
            {name: value for name, value in values.items() if name in group} for group in groups
        )
        return cls(OperatingPoint(**point), ReadOptions(**read_options), **other)

    def to_json(self) -> Json:
        """Return the storable settings. Callbacks and a Keras backbone are objects, not data."""
        backbone = self.backbone if isinstance(self.backbone, str | None) else "custom"
        record = asdict(replace(self, backbone=backbone, callbacks=()))
        del record["callbacks"]
        return record

    @classmethod
    def from_json(cls, record: Json) -> Self:
        point, read_options = (
            OperatingPoint(**record["point"]),
            ReadOptions(**record["read_options"]),
        )
        return cls(**{**record, "point": point, "read_options": read_options})
