"""Keras's `compile`, loss and metrics for a `Network`, on class indices."""

import math
from dataclasses import replace
from typing import Any

import keras
from keras import ops

from keras_risan.backend.keras_internals import iterate_compiled_metrics
from keras_risan.backend.replicas import gather_global_batch
from keras_risan.models import fit_metrics
from keras_risan.models.network import Heads, Network
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import ScoreMetadata, Scores
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Json, Tensor


class TrainableNetwork(Network):
    """A `Network` with its own loss, whose metrics report the decisions of its pipeline."""

    def __init__(self, backbone: keras.Layer, **kwargs: Any) -> None:
        super().__init__(backbone, **kwargs)
        self._pipeline: SelectivePipeline | None = None

    @property
    def score_metadata(self) -> ScoreMetadata:
        classes = None if self.regression else list(self.classes or [0, 1])
        return ScoreMetadata(classes, self.ranking, self.band_costs, self.native_rule_description)

    @property
    def pipeline(self) -> SelectivePipeline:
        """The schema, guards and policy around this model."""
        return self._pipeline or SelectivePipeline(None, self, [], Policy())

    @property
    def policy(self) -> Policy:
        return self.pipeline.policy

    def set_pipeline(self, pipeline: SelectivePipeline) -> None:
        """Adopt the schema, guards and policy of `pipeline`."""
        # The metrics of both functions embed the policy, and evaluation's also embed the guards.
        self.test_function = None
        if pipeline.policy != self.policy:
            self.train_function = None
        self._pipeline = replace(pipeline, predictor=self, stored_metadata=None)

    def set_policy(self, policy: Policy) -> None:
        """Decide by `policy` from now on."""
        self.set_pipeline(self.pipeline.with_policy(policy))

    def clear_traced_functions(self) -> None:
        self.train_function = self.test_function = self.predict_function = None

    def create_metrics(self) -> list[keras.Metric]:
        """Return the metrics of the fit log."""
        accuracy = [] if self.regression else [fit_metrics.Accuracy()]
        return [*accuracy, fit_metrics.Coverage(), fit_metrics.SelectiveRisk()]

    def compile(
        self,
        optimizer: Any = "adamw",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        **kwargs: Any,
    ) -> None:
        """Configure training, as in Keras but without `loss`: the method defines its own.

        `metrics` receive the class probabilities, or the predicted value for regression.

        Raises:
            RisanError: If `loss` is given.
        """
        if loss is not None or loss_weights is not None:
            raise RisanError(
                f"`loss` must be omitted: {type(self).__name__} defines its own. Received: {loss!r}."
            )
        built_in = self.create_metrics()
        names = [metric.name for metric in built_in]
        metrics, weighted_metrics = (
            [m for m in keras.tree.flatten(group or []) if getattr(m, "name", m) not in names]
            for group in (metrics, weighted_metrics)
        )
        # Callbacks infer `mode` only for metrics that were passed to `compile`.
        super().compile(
            optimizer, metrics=metrics, weighted_metrics=[*weighted_metrics, *built_in], **kwargs
        )
        self._get_user_metrics = lambda: weighted_metrics

    def get_compile_config(self) -> Json:
        if not (config := super().get_compile_config()):
            return {}
        user_metrics = keras.saving.serialize_keras_object(self._get_user_metrics())
        return {**config, "weighted_metrics": user_metrics}

    def compile_from_config(self, config: Json) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def _unpack_targets(
        self, y: Tensor, heads: Heads, weights: Tensor
    ) -> tuple[Tensor, Tensor, Heads]:
        """Return targets and weights in the shape of one logit, and any `row_indices`."""
        template, extras = heads["logits"][..., 0], {}

        def align_values(values: Tensor) -> Tensor:
            if len(template.shape) == 1:
                return ops.reshape(values, (-1,))
            # Rows that all members share have one value each.
            values = ops.reshape(values, (ops.shape(template)[0], -1))
            return ops.broadcast_to(values, ops.shape(template))

        y = ops.cast(y, "float32" if self.regression else "int32")
        if self.needs_row_indices and len(y.shape) > 1 and y.shape[-1] == 2:
            y, extras = y[..., 0], {"row_indices": align_values(y[..., 1])}
        weights = ops.ones_like(template) if weights is None else ops.cast(weights, "float32")
        return align_values(y), align_values(weights), extras

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if self.members and len(y_pred["logits"].shape) == 2:  # `objective` has per-member state.
            y_pred = {name: ops.stack([v] * self.members, axis=1) for name, v in y_pred.items()}
        y, weights, extras = self._unpack_targets(y, y_pred, sample_weight)
        (y, heads, weights), replica_count = gather_global_batch((y, y_pred | extras, weights))
        # Summing over members gives each the gradient that it would get alone.
        loss = ops.sum(self.objective(y, heads, weights, training))
        regularization = sum(ops.cast(ops.sum(term), "float32") for term in self.losses)
        return (loss + regularization) / replica_count

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Heads, sample_weight: Tensor = None
    ) -> Json:
        y, weights, _ = self._unpack_targets(y, y_pred, sample_weight)
        y, weights = ops.reshape(y, (-1,)), ops.reshape(weights, (-1,))
        row_rank = len(y_pred["logits"].shape) - 1
        heads = {
            name: ops.reshape(value, (-1, math.prod(value.shape[row_rank:])))
            for name, value in y_pred.items()
            if None not in tuple(value.shape[row_rank:])
        }
        scores = Scores.from_outputs(heads)
        if "is_finite" in heads and row_rank == 1 and self.pipeline.guards:  # Evaluation only.
            scores = self.pipeline.apply_guards(ops.cast(x, "float32"), scores, ops)
        decisions = self.policy.decide(scores, ops)
        errors = ops.cast(decisions.guess, "float32") - ops.cast(y, "float32")
        row_losses = ops.square(errors) if self.regression else ops.cast(errors != 0, "float32")
        answered = 1 - ops.cast(decisions.abstain, "float32")
        outcome = fit_metrics.BatchOutcome(row_losses, answered, weights, heads)
        predictions = heads["logits"] if self.regression else decisions.probabilities
        for metric, is_weighted in iterate_compiled_metrics(self, y, predictions):
            if isinstance(metric, fit_metrics.OutcomeMean):
                self._record_outcome(metric, outcome)
                continue
            inputs = (y, predictions)
            inputs = (
                inputs if self.regression else fit_metrics.format_metric_inputs(metric, *inputs)
            )
            is_weighted = is_weighted and sample_weight is not None
            metric.update_state(*inputs, sample_weight=weights if is_weighted else None)
        return dict(self.get_metrics_result())

    def _record_outcome(
        self, metric: fit_metrics.OutcomeMean, outcome: fit_metrics.BatchOutcome
    ) -> None:
        if isinstance(metric, fit_metrics.CostRisk) and metric.name == metric.default_name:
            metric.d = self.policy.point.d or [*self.band_costs, metric.d][0]
        metric.record_outcome(outcome)
