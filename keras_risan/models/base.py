"""The public base class: a Keras model that predicts, calibrates and abstains.

Its bases each add one concern: `network` the forward pass, `trainable` the loss and metrics,
`fitting` the handling of user data, and `serialization` saving and export.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from keras_risan.backend.tracing import InferenceCache
from keras_risan.data.labels import to_label_vector
from keras_risan.models import inference, sources
from keras_risan.models.layers.table_features import TableFeatures
from keras_risan.models.serialization import SerializableNetwork
from keras_risan.models.signature import InputSignature, convert_to_arrays, is_numeric_array
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import format_decisions
from keras_risan.selection.scores import LabeledScores, Scores
from keras_risan.utils.batching import concatenate_outputs, pad_single_image
from keras_risan.utils.errors import RisanError, make_parameter_error
from keras_risan.utils.types import Array, Json

_INTERNAL_OUTPUTS = ("embedding", "is_finite")
_BAND_OUTPUTS = ("rho", "margin")
_MAX_EXPANSION = 8  # How much more memory than its inputs a batch's table features may take.


def _join_batches(parts: list[dict[str, Array]]) -> dict[str, Array]:
    if not parts:
        raise RisanError("`x` must have at least one row.")
    return concatenate_outputs(parts)


class AbstainingModel(SerializableNetwork):
    """A backbone with heads that predicts a label or abstains.

    To add a method, subclass it: implement `build_heads`, `run_heads`, `margin` and `objective`,
    and pass your own constructor arguments to `remember`. See `docs/architecture.md`.

    Args:
        backbone: Any Keras model or layer that maps a batch to features. Feature maps and
            sequences are averaged into one vector per row.
        classes: The labels, or their count. By default `fit` infers them from `y`.
        regression: Predict a number, for the methods that support it.
        hidden: The widths of the dense layers between the backbone and the prediction head.
        rejection_hidden: The same, for the rejection head.
        head_dropout: The dropout rate after each of those layers.
        rejection_dropout: The dropout rate in the rejection head, if it differs.
        batch_norm_momentum: The momentum of the batch normalization after each of those layers.
        label_smoothing: For the cross-entropy terms.
        mirror: At inference, average the outputs for an image and its horizontal flip.
        members: The backbone is a vectorized ensemble of this size, whose outputs are averaged.
        preprocessing: A frozen layer that runs before the backbone.
        custom_heads: Keras models that replace the heads named in the method's `head_names`.

    Raises:
        RisanError: If the method does not support `regression`, or `classes` has fewer than two.

    Example:
        `model.compile("adamw"); model.fit(x, y); model.calibrate(x_val, y_val); model.predict(x)`
    """

    def __init__(self, backbone: keras.Layer, **kwargs: Any) -> None:
        super().__init__(backbone, **kwargs)
        self._inference_cache = InferenceCache()

    # Inference.

    def _get_batch_size(self, x: Any) -> int:
        shapes = [array.shape[1:] for array in keras.tree.flatten(x)]
        if isinstance(self.preprocessing, TableFeatures):
            width = self.preprocessing.output_width // _MAX_EXPANSION
            shapes.append((*shapes[0][:-1], max(1, width)))
        return min(map(inference.get_batch_size, shapes))

    def _iterate_outputs(
        self, x: Any, batch_size: int | None = None
    ) -> Iterator[tuple[Any, dict[str, Array]]]:
        """Yield each batch of the encoded `x` with its outputs."""
        if not self.built:
            self._build_for_arrays(x)
        batch_size = batch_size or self._get_batch_size(x)
        for start in range(0, sources.count_rows(x), batch_size):
            batch = padded = sources.slice_rows(x, start, start + batch_size)
            row_count = sources.count_rows(batch)
            if is_numeric_array(batch) and batch.ndim == 2:
                padding = -row_count % inference.ROW_BLOCK_SIZE
                padded = np.concatenate([batch, batch[[0] * padding]]) if padding else batch
            elif is_numeric_array(batch):
                padded = pad_single_image(batch)
            outputs = self._inference_cache.run_model(self, padded)
            yield batch, {name: np.asarray(value)[:row_count] for name, value in outputs.items()}

    def _build_for_arrays(self, x: Any) -> None:
        if not is_numeric_array(x):
            self.signature = InputSignature.from_arrays(x, self._infer_input_shapes(x, None))
        self.build(keras.tree.map_structure(lambda array: (None, *array.shape[1:]), x))

    def compute_outputs(self, x: Array, batch_size: int | None = None) -> dict[str, Array]:
        """Return every output for the encoded `x`, which may have a member axis."""
        batches = self._iterate_outputs(convert_to_arrays(x), batch_size)
        return _join_batches([outputs for _, outputs in batches])

    def compute_scores(self, x: Array) -> Scores:
        """Return the scores of the encoded `x`, before the guards."""
        return Scores.from_outputs(self.compute_outputs(x))

    def _score_data(
        self, x: Any, batch_size: int | None = None, steps: int | None = None, callbacks: Any = None
    ) -> tuple[dict[str, Array], Scores, list[Any]]:
        """Return the outputs, guarded scores and any labels of raw data, in a single pass."""
        labels: list[Any] = []

        def iterate_batches() -> Iterator[tuple[Any, dict[str, Array]]]:
            for inputs, *rest in sources.iterate_source(x) if sources.is_batched(x) else [(x,)]:
                labels.extend(rest[:1])
                inputs = self.encode_inputs(inputs)
                size = sources.count_rows(inputs) if sources.is_batched(x) else batch_size
                yield from self._iterate_outputs(inputs, size)

        hooks = keras.callbacks.CallbackList(
            callbacks, model=self, epochs=1, steps=steps, verbose=0
        )
        hooks.on_predict_begin()
        output_parts, score_parts = [], []
        for index, (batch, outputs) in enumerate(islice(iterate_batches(), steps)):
            hooks.on_predict_batch_begin(index)
            score_parts.append(self.pipeline.apply_guards(batch, Scores.from_outputs(outputs)))
            output_parts.append({k: v for k, v in outputs.items() if k not in _INTERNAL_OUTPUTS})
            hooks.on_predict_batch_end(index, {"outputs": output_parts[-1]})
        hooks.on_predict_end()
        return _join_batches(output_parts), Scores.concatenate(score_parts), labels

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = 0,
        steps: int | None = None,
        callbacks: Any = None,
    ) -> dict[str, Array]:
        """Predict or abstain on each row.

        Args:
            x: Any input that `fit` accepts.
            batch_size: The rows per batch; by default chosen from the input size.
            verbose: Accepted for compatibility with Keras; nothing is printed.
            steps: The maximum number of batches.
            callbacks: Keras callbacks.

        Returns:
            `prediction`, `abstain`, `best_guess`, `confidence`, `reason`, `reason_column` and
            `probabilities`, and the method's own outputs, such as `f` and `rho`.

        Raises:
            RisanError: If `x` is empty, or its shape or columns differ from training.

        Example:
            `model.predict(x)["abstain"]`
        """
        outputs, scores, _ = self._score_data(x, batch_size, steps, callbacks)
        decisions = self.policy.decide(scores)
        if not self.regression:
            outputs["probabilities"] = decisions.probabilities
        for name in outputs.keys() & _BAND_OUTPUTS:
            outputs[name] = outputs[name][:, self.policy.band]
        pipeline = self.pipeline
        return format_decisions(decisions, pipeline.classes, pipeline.column_names) | outputs

    def calibrate(
        self,
        x: Any,
        y: Any = None,
        groups: Any = None,
        *,
        d: float | None = None,
        coverage: float | None = None,
        max_error: float | None = None,
        max_miss: float | None = None,
        costs: Mapping[str, Any] | None = None,
        delta: float = 0.05,
        positive: Any = None,
        label_noise: float = 0.0,
        rule: str = "calibrated",
        per: str | None = None,
    ) -> Self:
        """Fit the decision policy on a validation set that training did not use.

        Give at most one of `d`, `coverage`, `max_error`, `max_miss` and `costs`. The default is the
        operating point that the model was trained for.

        Args:
            x: Inputs, or a batched source of inputs and labels.
            y: Labels, unless `x` yields them.
            groups: For a guarantee, the entity (a patient, a site) of each row.
            d: The rejection cost, where an error costs 1.
            coverage: The fraction of rows to answer.
            max_error: A guaranteed bound on the error rate of the answered rows.
            max_miss: A guaranteed bound on the fraction of `positive` rows answered wrongly.
            costs: The costs "miss", "false-alarm" and "review".
            delta: The probability that a guarantee fails.
            positive: The class that must not be missed.
            label_noise: The fraction of labels that are wrong at random.
            rule: "calibrated", or "raw" for the method's native rule.
            per: "class", to meet the operating point within each predicted class.

        Returns:
            This model.

        Raises:
            RisanError: If the labels or the operating point are invalid.

        Example:
            `model.calibrate(x_val, y_val, coverage=0.8)`
        """
        goals: Json = {"d": d, "coverage": coverage, "max_error": max_error, "max_miss": max_miss}
        goals["costs"] = costs
        if all(value is None for value in goals.values()):
            goals = {name: getattr(self.get_default_point(), name) for name in goals}
        point = OperatingPoint(
            **goals, delta=delta, positive=positive, label_noise=label_noise, rule=rule, per=per
        )
        _, scores, labels = self._score_data(x)
        y = np.concatenate(list(map(to_label_vector, labels))) if labels else y
        if y is None:
            raise RisanError(f"`y` must hold one label for each of the {len(scores):,} rows.")
        y = sources.encode_targets(to_label_vector(y, len(scores)), self.score_metadata.classes)
        groups = np.arange(len(y)) if groups is None else pd.factorize(np.ravel(groups))[0]
        if len(groups) != len(y):
            raise make_parameter_error("groups", f"of length {len(y):,}", len(groups))
        groups = np.where(groups < 0, len(y) + np.arange(len(y)), groups)  # Missing: independent.
        self.set_pipeline(self.pipeline.calibrate(point, LabeledScores(scores, y, groups)))
        return self
