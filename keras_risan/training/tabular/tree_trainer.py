"""Train the gradient-boosted member with LightGBM, and convert its trees to arrays."""

import importlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_risan.predictors.tabular.blocks import get_thread_count
from keras_risan.predictors.tabular.combinations import compute_combinations
from keras_risan.predictors.tabular.features import find_category_indices, impute_numbers
from keras_risan.predictors.tabular.forest import MAX_LEAVES, TREE_ARRAYS
from keras_risan.predictors.tabular.member import Arrays
from keras_risan.predictors.tabular.trees import TreeMember, compute_tree_features
from keras_risan.training.tabular.combination_search import CombinationSearch
from keras_risan.training.tabular.feature_fitting import (
    TableLayout,
    fit_basic_features,
    fit_category_terms,
    sample_rows,
)
from keras_risan.training.tabular.member_trainer import FoldModel, MemberTrainer
from keras_risan.training.tabular.target_encoding import encode_targets
from keras_risan.training.training_data import TrainingData
from keras_risan.utils.types import Array, Json

logger = logging.getLogger(__name__)

_MAX_CLASSES = 32  # Boosting grows one tree per class and round.
_ROUNDS_PER_EPOCH = 50
_MAX_TREES = 2_500
_MAX_FEATURES_PER_TREE = 256
_SEARCH_ROWS, _SEARCH_ROUNDS = 10_000, 15


def convert_trees(model_text: str, class_count: int) -> dict[str, Array]:
    """Return `TREE_ARRAYS` and "bias" for a model in LightGBM's text format."""
    sections = model_text.partition("end of trees")[0].split("\nTree=")[1:]
    trees = [
        dict(line.split("=") for line in text.splitlines() if "=" in line) for text in sections
    ]

    def read_field(name: str, width: int, dtype: str) -> Array:
        values = np.zeros((len(trees), width), dtype)
        for row, tree in zip(values, trees, strict=True):
            fields = tree[name].split()
            row[: len(fields)] = fields
        return values

    node_counts = read_field("num_leaves", 1, "int32")[:, 0] - 1
    children = [read_field(f"{side}_child", MAX_LEAVES - 1, "int32") for side in ("left", "right")]
    leaves = np.zeros((2, len(trees), MAX_LEAVES - 1), "int32")
    tree_indices = np.arange(len(trees))
    # A child has a higher index than its parent. A negative child is the complement of a leaf index.
    for node in reversed(range(MAX_LEAVES - 1)):
        for side, child in enumerate(nodes[:, node] for nodes in children):
            subtree = leaves[:, tree_indices, np.maximum(child, 0)].sum(axis=0)
            masks = np.where(child < 0, 1 << np.maximum(~child, 0), subtree)
            leaves[side, :, node] = masks * (node < node_counts)

    # Rounding down keeps `x <= threshold` the same for every float32 x.
    exact = read_field("threshold", MAX_LEAVES - 1, "float64")
    thresholds = exact.astype("float32")
    thresholds = np.where(thresholds > exact, np.nextafter(thresholds, -np.inf), thresholds)
    values = read_field("leaf_value", MAX_LEAVES, "float32")
    classes = np.ones(len(trees), int) if class_count == 2 else tree_indices % class_count
    is_constant = node_counts == 0
    return {
        "split_features": read_field("split_feature", MAX_LEAVES - 1, "int32"),
        "thresholds": thresholds,
        "left_leaves": leaves[0],
        "right_leaves": leaves[1],
        "leaf_values": values,
        "classes": classes.astype("int32"),
        "bias": np.bincount(classes, values[:, 0] * is_constant, class_count).astype("float32"),
    }


class TreeTrainer(MemberTrainer):
    """Boosted trees on the numbers, their combinations, and the categories' statistics."""

    name = "trees"
    merges_folds = False

    def __init__(self, data: TrainingData) -> None:
        super().__init__(data)
        layout = TableLayout.from_data(data)
        # The code of a two-level category says all that its statistics could.
        is_encoded = [
            (data.x[data.split.development, slot] > 1).any() for slot in layout.categories
        ]
        self._arrays = {
            **fit_basic_features(data, layout),
            **fit_category_terms(data, layout.categories[np.flatnonzero(is_encoded)]),
            "category_slots": layout.categories,
        }
        trees_per_round = 1 if self.class_count == 2 else self.class_count
        self._max_rounds = min(
            data.recipe.epochs * _ROUNDS_PER_EPOCH, _MAX_TREES // trees_per_round
        )
        self._shared_feature_count = compute_tree_features(np, data.x[:1], self._arrays).shape[1]
        self._search = CombinationSearch(impute_numbers(np, sample_rows(data), self._arrays))

    @classmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        if len(data.classes or ()) > _MAX_CLASSES or not TableLayout.from_data(data).column_count:
            return False
        try:
            importlib.import_module("lightgbm")
        except (ImportError, OSError) as error:  # OSError: the OpenMP runtime is missing.
            logger.warning(
                f"Warning: training without boosted trees; importing lightgbm failed: {error}"
            )
            return False
        return True

    def _get_parameters(self, row_count: int, feature_count: int, seed: int) -> Json:
        is_binary = self.class_count == 2
        # Larger steps make up for a low round limit, and keep the forest small on many rows.
        learning_rate = max(0.07, 20 / self._max_rounds, 0.05 * (row_count / 10_000) ** 0.3)
        features_per_tree = float(np.clip(feature_count / 2, 6, _MAX_FEATURES_PER_TREE))
        is_wide, is_tall = feature_count > _MAX_FEATURES_PER_TREE, row_count >= 100_000
        return {
            "objective": "binary" if is_binary else "multiclass",
            "num_class": 1 if is_binary else self.class_count,
            "metric": "l2" if is_binary else "multi_logloss",  # "l2" is the Brier score.
            "learning_rate": min(learning_rate, 0.3),
            "num_leaves": int(np.clip(row_count**0.5 / 4, 4, MAX_LEAVES)),
            "min_data_in_leaf": int(np.clip(row_count // 20, 2, 5)),
            "lambda_l2": 1.0,
            "feature_fraction": min(1.0, features_per_tree / feature_count),
            "feature_fraction_bynode": 0.7,
            "max_bin": 31 if is_wide else 255 if is_tall else 127,
            "use_missing": False,
            "enable_bundle": not is_wide,  # Its search is quadratic.
            "force_col_wise": True,
            "deterministic": True,
            "num_threads": get_thread_count() if is_tall else 1,
            "seed": seed,
            "verbosity": -1,
        }

    def _compute_features(self, indices: Array, statistics: Array) -> Array:
        shared = compute_tree_features(np, self.data.x[indices], self._arrays)
        return np.concatenate(
            [shared, statistics.reshape(len(indices), statistics[0].size)], axis=1
        )

    def _find_keys(self, indices: Array) -> Array:
        return np.asarray(find_category_indices(np, self.data.x[indices], self._arrays), "int32")

    def _select_combinations(self, features: Array, y: Array, seed: int) -> dict[str, Array]:
        """Search the residuals of a few small trees, on a sample of one fold's training rows."""
        import lightgbm

        # With more columns than rows, the most important ones are mostly so by chance.
        if not 2 <= len(self._search.column_indices) <= len(y):
            return self._search.build_empty_selection()
        sample = np.random.default_rng(seed).permutation(len(y))[:_SEARCH_ROWS]
        features, y = features[sample], y[sample]
        parameters = self._get_parameters(len(y), features.shape[1], seed)
        parameters |= {"learning_rate": 0.25, "feature_fraction": 1.0, "max_bin": 31}
        parameters["num_leaves"] = min(parameters["num_leaves"], 8)
        dataset = lightgbm.Dataset(features, y, params=parameters)
        booster = lightgbm.train(parameters, dataset, _SEARCH_ROUNDS, keep_training_booster=True)
        probabilities = np.reshape(booster.predict(features, num_threads=1), (len(y), -1))
        return self._search.select_combinations(
            features[:, : len(self._arrays["number_slots"])],
            np.eye(self.class_count)[y, -probabilities.shape[1] :],
            probabilities,
            booster.feature_importance("gain"),
        )

    def _append_combinations(self, features: Array, selection: Arrays) -> Array:
        parts = compute_combinations(np, features, self._search.build_arrays([selection]))
        return np.concatenate([features, *parts], axis=1)

    def fit_fold(self, training: Array, validation: Array, seed: int) -> FoldModel:
        import lightgbm

        y = self.data.y
        table, statistics = encode_targets(
            self._find_keys(training),
            y[training],
            self.data.split.groups[training],
            len(self._arrays["keys"]),
            self.class_count,
            seed,
        )
        features = self._compute_features(training, statistics)
        selection = self._select_combinations(features, y[training], seed)
        features = self._append_combinations(features, selection)
        parameters = self._get_parameters(len(features), features.shape[1], seed)
        training_set = lightgbm.Dataset(features, y[training], params=parameters).construct()
        del statistics
        features = self._compute_features(validation, table[self._find_keys(validation)])
        features = self._append_combinations(features, selection)
        validation_set = training_set.create_valid(features, y[validation])
        stopping: Any = lightgbm.early_stopping(30, verbose=False, min_delta=1e-7)
        booster = lightgbm.train(
            parameters,
            training_set,
            self._max_rounds,
            [validation_set],
            callbacks=[stopping],
            keep_training_booster=True,
        )
        trees = convert_trees(booster.model_to_string(booster.best_iteration), self.class_count)
        return FoldModel(trees | selection | {"category_statistics": table})

    def _move_splits(self, folds: Sequence[Arrays]) -> Array:
        """Return the split features of all `folds`, as indices into the features of their member."""
        start, term_count = self._shared_feature_count, len(self._arrays["term_offsets"])
        width = folds[0]["category_statistics"].shape[1]
        # The fold to which each feature after the shared ones belongs.
        owners = np.concatenate(
            [
                np.tile(np.repeat(range(len(folds)), width), term_count),
                np.repeat(range(len(folds)), [fold["sum_weights"].shape[1] for fold in folds]),
                np.repeat(range(len(folds)), [len(fold["ratio_pairs"]) for fold in folds]),
            ]
        )
        moved = [
            np.append(np.arange(start), start + np.flatnonzero(owners == index))[
                fold["split_features"]
            ]
            for index, fold in enumerate(folds)
        ]
        return np.concatenate(moved).astype("int32")

    def build_member(self, folds: Sequence[Arrays]) -> TreeMember:
        # A checkpoint may predate combinations.
        folds = [{**self._search.build_empty_selection(), **fold} for fold in folds]
        arrays = {name: np.concatenate([fold[name] for fold in folds]) for name in TREE_ARRAYS}
        arrays["split_features"] = self._move_splits(folds)
        arrays["leaf_values"] /= len(folds)
        arrays["bias"] = np.mean([fold["bias"] for fold in folds], axis=0)
        arrays["category_statistics"] = np.hstack([fold["category_statistics"] for fold in folds])
        return TreeMember({}, self._arrays | self._search.build_arrays(folds) | arrays)
