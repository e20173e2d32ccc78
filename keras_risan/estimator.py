"""RISAN as a scikit-learn classifier."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from keras_risan import metrics
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import load_dataset
from keras_risan.models.base import AbstainingModel
from keras_risan.models.loading import load_model
from keras_risan.selection.policy import Decisions, format_decisions
from keras_risan.training.fitting import fit_plan
from keras_risan.training.plan import TrainingPlan
from keras_risan.training.settings import Settings
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array

_TARGET, _GROUP = "\0target", "\0group"  # Names that no user's column has.


class RISANClassifier(ClassifierMixin, BaseEstimator):
    """A selective classifier that reads, trains and calibrates as `kr.train` does.

    `predict` always returns the best guess, so that ordinary scorers work. `abstain` marks the
    rows for review, and `decide` returns both.

    Args:
        d, coverage, max_error, max_miss, costs, delta, positive, per, label_noise: The operating
            point; see `OperatingPoint`. The default is `d=0.1`.
        method, recipe, epochs, overrides: As in `kr.train`.
        random_state: The random seed.

    Attributes:
        classes_: The labels.
        model_: The Keras model, which `save` can export for TF Serving.

    Example:
        >>> classifier = kr.RISANClassifier(d=0.1).fit(X_train, y_train)
        >>> classifier.decide(X_test)
    """

    def __init__(
        self,
        d: float | None = None,
        *,
        coverage: float | None = None,
        max_error: float | None = None,
        max_miss: float | None = None,
        costs: Mapping[str, Any] | None = None,
        delta: float = 0.05,
        positive: Any = None,
        per: str | None = None,
        label_noise: float = 0.0,
        method: Any = "risan",
        recipe: str = "fast",
        epochs: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.d = d
        self.coverage = coverage
        self.max_error = max_error
        self.max_miss = max_miss
        self.costs = costs
        self.delta = delta
        self.positive = positive
        self.per = per
        self.label_noise = label_noise
        self.method = method
        self.recipe = recipe
        self.epochs = epochs
        self.overrides = overrides
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _validate_array(self, X: Any, reset: bool) -> Array:
        X = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype="float32",
            ensure_all_finite="allow-nan",
        )
        return np.asarray(X.toarray() if sparse.issparse(X) else X)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train and calibrate. Rows that share one of `groups` stay in one fold."""
        options = self.get_params(deep=False)
        settings = Settings.from_options({"seed": options.pop("random_state"), **options})
        y = column_or_1d(validate_data(self, y=y), warn=True)
        check_classification_targets(y)
        check_consistent_length(X, y, groups)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, skip_check_array=True)
            frame = X.assign(**{_TARGET: indices})
            frame = frame if groups is None else frame.assign(**{_GROUP: np.asarray(groups)})
            group = None if groups is None else _GROUP
            data = load_dataset(frame, ReadOptions(_TARGET, "classification", group=group))
        else:
            data = load_dataset(
                (self._validate_array(X, reset=True), indices), ReadOptions(task="classification")
            )
            data = replace(data, groups=None if groups is None else np.asarray(groups, str))
        labels = [
            label if isinstance(label, str | int | float) else str(label)
            for label in self.classes_.tolist()
        ]
        plan = TrainingPlan.create(replace(data, classes=labels), settings, test=False)
        self.model_ = cast(AbstainingModel, fit_plan(plan).pipeline.predictor)
        return self

    def _encode_inputs(self, X: Any) -> Array:
        check_is_fitted(self)
        schema = self.model_.pipeline.schema
        assert schema is not None
        if not schema.columns:
            return self._validate_array(X, reset=False)
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X, columns=[c.name for c in schema.columns if c.name != _GROUP])
        return schema.encode(X)

    def _compute_decisions(self, X: Any) -> Decisions:
        x = self._encode_inputs(X)
        return self.model_.pipeline.decide(x)

    def predict(self, X: Any) -> Array:
        """Return the best guess for every row, including those abstained on."""
        guess = self._compute_decisions(X).guess
        return np.asarray(self.classes_[guess])

    def predict_proba(self, X: Any) -> Array:
        """Return the calibrated probabilities, in the order of `classes_`."""
        return np.asarray(self._compute_decisions(X).probabilities, float)

    def abstain(self, X: Any) -> Array:
        """Return True for each row that needs review."""
        return np.asarray(self._compute_decisions(X).abstain)

    def decide(self, X: Any) -> pd.DataFrame:
        """Return `prediction`, `abstain`, `best_guess`, `confidence` and the reason for each row."""
        decisions, column_names = self._compute_decisions(X), self.model_.pipeline.column_names
        fields = format_decisions(decisions, self.classes_.tolist(), column_names)
        return pd.DataFrame(fields, index=X.index if isinstance(X, pd.DataFrame) else None)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            with tempfile.TemporaryDirectory() as directory:
                self.model_.save(path := Path(directory, "model.keras"))
                state["model_"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            with tempfile.TemporaryDirectory() as directory:
                (path := Path(directory, "model.keras")).write_bytes(state["model_"])
                state = state | {"model_": load_model(path)}
        super().__setstate__(state)


@dataclass(frozen=True)
class _CostScorer:
    d: float | None

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        while not isinstance(estimator, RISANClassifier):
            if not isinstance(estimator, Pipeline):
                estimator = estimator.best_estimator_
            else:
                X, estimator = (
                    estimator[:-1].transform(X) if len(estimator) > 1 else X,
                    estimator[-1],
                )
        if (d := self.d or estimator.model_.pipeline.policy.point.d) is None:
            raise RisanError("The estimator has no cost of abstaining; use cost_scorer(d).")
        decisions = estimator.decide(X)
        return -metrics.cost_risk(
            decisions["best_guess"].to_numpy() != np.asarray(y), decisions["abstain"], d
        )


def cost_scorer(d: float | None = None) -> _CostScorer:
    """Return a scorer of the negated 0-d-1 risk, for scikit-learn's `scoring=`.

    Args:
        d: The cost of abstaining. By default the estimator's own.

    Returns:
        A callable of `(estimator, X, y)`. The estimator may be in a pipeline or a search.

    Example:
        >>> cross_val_score(kr.RISANClassifier(d=0.1), X, y, scoring=kr.cost_scorer())
    """
    return _CostScorer(d)
