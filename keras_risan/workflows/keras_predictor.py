"""The loader of a run's Keras predictor."""

from pathlib import Path

from keras_risan.models.loading import load_model
from keras_risan.predictors.base import Predictor
from keras_risan.utils.types import Json


def load_keras_predictor(model_path: Path, record: Json) -> Predictor:
    predictor: Predictor = load_model(model_path)
    return predictor
