"""Train the neural member: one multilayer perceptron per fold."""

import math
from collections.abc import Sequence

import numpy as np

from keras_risan.predictors.tabular.blocks import SINGLE_THREADED_BLAS
from keras_risan.predictors.tabular.features import compute_dense_features
from keras_risan.predictors.tabular.member import Arrays
from keras_risan.predictors.tabular.network import NetworkMember, run_perceptron
from keras_risan.training.tabular.compression import compress_first_layer
from keras_risan.training.tabular.feature_fitting import (
    TableLayout,
    fit_dense_features,
    get_feature_slots,
)
from keras_risan.training.tabular.member_trainer import FoldModel, MemberTrainer
from keras_risan.training.tabular.perceptron import Perceptron, compute_softmax
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.types import Array

_MAX_CACHED_VALUES = 2**25
_EVALUATION_VALUES = 2**21
_COMPRESSION_VALUES = 2**22


class NetworkTrainer(MemberTrainer):
    """Trains the network that the recipe describes, and keeps each fold's best epoch."""

    name = "network"
    merges_folds = False

    def __init__(self, data: TrainingData) -> None:
        super().__init__(data)
        self._arrays = fit_dense_features(data, TableLayout.from_data(data), data.recipe.bins)
        self._columns = np.unique(get_feature_slots(self._arrays), return_inverse=True)[1]
        self._cache: Array | None = None
        development = data.split.development
        if len(data.x) * len(self._columns) <= _MAX_CACHED_VALUES:
            cache = np.zeros((len(data.x), len(self._columns)), "float32")
            cache[development] = self._get_features(development)
            self._cache = cache

    @classmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        return TableLayout.from_data(data).column_count > 0

    def _get_features(self, indices: Array) -> Array:
        if self._cache is not None:
            return self._cache[indices]
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(
                compute_dense_features(np, self.data.x[indices], self._arrays)
            )

    def _evaluate(self, weights: Arrays, indices: Array) -> tuple[float, float]:
        """Return the cross-entropy and the Brier score, which tracks the 0-d-1 risk more closely."""
        width = max(len(self._columns), self.class_count)
        totals = np.zeros(2)
        for part in np.array_split(indices, math.ceil(len(indices) * width / _EVALUATION_VALUES)):
            probabilities = compute_softmax(run_perceptron(np, self._get_features(part), weights))
            true = probabilities[np.arange(len(part)), self.data.y[part]]
            totals += -np.log(true).sum(), (probabilities**2).sum() + (1 - 2 * true).sum()
        loss, brier_score = totals / len(indices)
        return float(loss), float(brier_score)

    def fit_fold(self, training: Array, validation: Array, seed: int) -> FoldModel:
        recipe, rng = self.data.recipe, np.random.default_rng(seed)
        sizes = [len(self._columns), *recipe.widths, self.class_count]
        network = Perceptron(sizes, self._columns, recipe.dropout, recipe.gate_speed, rng)
        batch_count = math.ceil(len(training) / recipe.batch_size)
        best_weights, best_score, best_epoch, history = network.get_arrays(), math.inf, 0, []
        for epoch in range(recipe.epochs):
            losses, batches = [], np.array_split(rng.permutation(training), batch_count)
            for step, batch in enumerate(batches, epoch * batch_count):
                features = self._get_features(batch)
                losses.append(network.compute_gradients(features, self.data.y[batch]))
                rate = recipe.learning_rate * (1 - step / (recipe.epochs * batch_count))
                # The average covers about the latest tenth of the steps so far.
                network.apply_gradients(rate, recipe.weight_decay, 10 / (step + 10))
            weights = network.get_arrays()
            loss, score = self._evaluate(weights, validation)
            if not math.isfinite(score):
                break
            history.append({"loss": float(np.mean(losses)), "validation_loss": loss})
            if score < best_score or not recipe.keep_best:
                best_weights, best_score, best_epoch = weights, score, epoch
            elif epoch - best_epoch >= (recipe.patience or recipe.epochs):
                break
        return FoldModel(best_weights, history)

    def build_member(self, folds: Sequence[Arrays]) -> NetworkMember:
        weights: Arrays = {name: np.stack([fold[name] for fold in folds]) for name in folds[0]}
        if len(folds) > 1:
            indices = self.data.split.development
            step = math.ceil(len(indices) * len(self._columns) / _COMPRESSION_VALUES)
            with SINGLE_THREADED_BLAS:
                weights = compress_first_layer(weights, self._get_features(indices[::step]))
        return NetworkMember({"weight_names": list(weights)}, {**self._arrays, **weights})
