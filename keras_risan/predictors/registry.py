"""The loader of each kind of stored predictor. A loader's module is imported on first use."""

import pkgutil
from pathlib import Path

from keras_risan.predictors.base import Predictor
from keras_risan.utils.errors import make_unknown_choice_error
from keras_risan.utils.types import Json

# kind -> "module:function", where function(model_path, predictor_record) returns the predictor.
PREDICTOR_LOADERS = {
    "keras": "keras_risan.workflows.keras_predictor:load_keras_predictor",
    "scores": "keras_risan.predictors.external:load_scores_predictor",
    "stacked-ensemble": "keras_risan.predictors.tabular.ensemble:load_stacked_ensemble",
}


def load_predictor(model_path: Path, record: Json) -> Predictor:
    """Load the predictor that `record` describes. A stored file selects a kind, never a module."""
    if record["kind"] not in PREDICTOR_LOADERS:
        raise make_unknown_choice_error("predictor kind", record["kind"], PREDICTOR_LOADERS)
    predictor: Predictor = pkgutil.resolve_name(PREDICTOR_LOADERS[record["kind"]])(
        model_path, record
    )
    return predictor
