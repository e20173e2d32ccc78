"""The configuration under which a figure is reproduced."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from keras_risan.data.builtin import LOADERS, TFDSLoader
from keras_risan.experiments.fits import create_fit_job, create_plan
from keras_risan.experiments.jobs import Job, JobRunner
from keras_risan.utils.errors import RisanError, make_unknown_choice_error
from keras_risan.utils.types import Json

logger = logging.getLogger(__name__)

# A figure needs dozens of image fits, so its fast recipe is a smaller network for fewer epochs.
_SMALL_NETWORK = {"widths": [32, 64, 64], "residual": False, "batch_size": 128, "epochs": 3}


@dataclass(frozen=True)
class ExperimentConfig:
    recipe: str
    runner: JobRunner
    datasets: Sequence[str] | None = None
    epochs: int | None = None
    data_dir: str | None = None
    methods: Sequence[str] | None = None

    @property
    def is_paper(self) -> bool:
        return self.recipe == "paper"

    @property
    def label(self) -> str:
        label = "paper recipe" if self.is_paper else "fast recipe, not the paper's protocol"
        return label + f", {self.epochs} epochs" * bool(self.epochs)

    def build_options(self, name: str, **extra: Any) -> Json:
        # tensorflow-datasets keeps its own directory.
        data_dir = None if isinstance(LOADERS.get(name), TFDSLoader) else self.data_dir
        options: Json = {"recipe": self.recipe, "epochs": self.epochs, "data_dir": data_dir}
        if not self.is_paper:
            # Every method trains the same network, so RISAN does not get its stacked ensemble.
            is_cnn = create_plan(name, options).recipe.backbone == "small-cnn"
            options["overrides"] = _SMALL_NETWORK if is_cnn else {"stacking": False}
        return options | extra

    def create_job(self, name: str, project: bool = False, **extra: Any) -> Job:
        return create_fit_job(name, self.build_options(name, **extra), project)

    def select_methods(self, available: Collection[str]) -> list[str]:
        """Return the user's subset of a figure's methods, or all of them."""
        for name in set(self.methods or ()) - set(available):
            raise make_unknown_choice_error("method of this figure", name, available)
        return list(self.methods or available)

    def select_datasets(self, *defaults: str) -> list[str]:
        """Return the user's data sets, or those of `defaults` that can be loaded."""
        names, errors = [], []
        for name in self.datasets or defaults:
            try:
                create_plan(name, self.build_options(name))
                names.append(name)
            except RisanError as error:
                errors.append(error)
        if errors and (self.datasets or not names):
            raise errors[0]
        for skipped in errors:
            logger.info("Skipped: %s", skipped)
        return names
