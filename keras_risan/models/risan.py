"""RISAN (Kalra, Shah and Manwani 2021): a rejection band learned with the double sigmoid loss."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_risan import losses
from keras_risan.backend.registration import register_serializable
from keras_risan.models.base import AbstainingModel
from keras_risan.models.fit_metrics import CostRisk, MeanAbsoluteOutput
from keras_risan.models.layers.dense import build_dense_layer, build_dense_stack, draw_seed
from keras_risan.models.network import Heads, Shape, build_float32_head, compute_weighted_mean
from keras_risan.selection.operating_point import DEFAULT_COST, OperatingPoint
from keras_risan.utils.errors import make_parameter_error, make_unknown_choice_error
from keras_risan.utils.types import Array, Json, Tensor

_BANDS = ("instance", "constant", "scalar")
_CONSTANT_HEAD_BIAS = 0.1

# Decoupled training (`joint=False`).
_MAX_WARMUP_EPOCHS = 10
_PREDICTOR_COST, _PREDICTOR_RHO = (
    0.5,
    0.5,
)  # At d = 0.5 abstaining gains nothing, so f keeps learning.
_MAX_RELATIVE_RHO, _INITIAL_RHO_LOGIT = 2.0, -2.0  # rho is relative to the mean |f|, which grows.
_RELATIVE_GAMMA = 15.0  # With f fixed, a small gamma would make the widest band optimal.
_NEAR_ZERO_GAIN = 1e-6  # Every row starts with the same rho.


@register_serializable
class RISAN(AbstainingModel):
    """Answers where `|f(x)| > rho(x)`, and learns both functions.

    With more than two classes, `|f|` is half the difference between the two largest logits.

    Args:
        backbone: Any Keras network.
        d: The rejection cost, where an error costs 1. Several costs train one band each. With
            `members`, a nested list gives each member its own costs.
        gamma: The steepness of the double sigmoid.
        alpha: The weight of the double sigmoid loss; the auxiliary cross-entropy has `1 - alpha`.
        band: "instance" for `rho(x)` (Fig. 2); "constant" for a constant fed through the
            `rejection_hidden` layers (Fig. 1); "scalar" for a single trainable number.
        auxiliary: Whether to add the cross-entropy head (Fig. 2b).
        joint: Train `f` and `rho` together at cost `d`, as the paper does. That can converge to
            rejecting everything, so by default, after a cross-entropy warm-up, `f` is trained at
            d = 0.5 and `rho` at cost `d` with no gradient into `f`.
        warmup: Without `joint`, the fraction of the epochs used for warm-up; 1 to 10 epochs.
        rejection_backbone: A separate network for `rho` (Fig. 9).
        rho_offset: With `joint`, a constant added before the ReLU of `rho`. Use a positive value
            with `band="scalar"`, which starts at 0.
        prior_gain: The bias of `f` starts at this multiple of the training labels' log odds. Use it
            when batch norm centers `f` and the learning rate is too low to learn the class ratio.
        **kwargs: See `AbstainingModel`.

    Raises:
        RisanError: If `d`, `gamma` or `band` is invalid.

    Example:
        `kr.RISAN(keras.Sequential([keras.layers.Dense(32, "relu")]), d=0.1)`
    """

    ranking = "blend"
    native_rule_description = "|f| > rho"
    head_names = ("trunk", "f_head", "auxiliary_head", "rho_head")

    def __init__(
        self,
        backbone: keras.Layer,
        d: float | Sequence[Any] = DEFAULT_COST,
        gamma: float = 1.0,
        alpha: float = 0.5,
        band: Literal["instance", "constant", "scalar"] = "instance",
        auxiliary: bool = True,
        joint: bool = False,
        warmup: float = 0.15,
        rejection_backbone: keras.Layer | None = None,
        rho_offset: float = 0.0,
        prior_gain: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        if band not in _BANDS:
            raise make_unknown_choice_error("band", band, _BANDS)
        if band == "scalar" and joint and not rho_offset > 0:
            raise make_parameter_error("rho_offset", "above 0 with `band='scalar'`", rho_offset)
        for cost in np.ravel(d).tolist():
            losses.validate_double_sigmoid_parameters(cost, gamma)
        self.remember(d=np.asarray(d).tolist(), gamma=gamma, alpha=alpha, band=band)
        self.remember(auxiliary=auxiliary, joint=joint, warmup=warmup)
        self.remember(rejection_backbone=rejection_backbone, rho_offset=rho_offset)
        self.remember(prior_gain=prior_gain)
        self._log_priors: Array | None = None

    @classmethod
    def get_config_for_operating_point(cls, point: OperatingPoint, costs: Sequence[float]) -> Json:
        return {"d": list(costs) or DEFAULT_COST}

    @property
    def band_costs(self) -> list[float]:
        return list(np.atleast_2d(self.d)[0].tolist())  # With per-member costs, the first member's.

    def get_warmup_epochs(self, epochs: int) -> int:
        return 0 if self.joint else min(math.ceil(self.warmup * epochs), _MAX_WARMUP_EPOCHS)

    def create_metrics(self) -> list[keras.Metric]:
        return [
            *super().create_metrics(),
            CostRisk(self.band_costs[0]),
            MeanAbsoluteOutput("f", "mean_abs_f"),
            MeanAbsoluteOutput("rho", "mean_rho"),
        ]

    def fit_targets(self, y: Array, *other_member_labels: Array) -> None:
        super().fit_targets(y)
        if self.prior_gain and self._log_priors is None:
            self._fit_class_priors([y, *other_member_labels])

    def _fit_class_priors(self, member_labels: Sequence[Array]) -> None:
        """Count each member's labels or class indices for `prior_gain`, before the model is built."""
        classes = self.score_metadata.classes
        counts = pd.DataFrame([pd.Series(y).value_counts() for y in member_labels])
        columns = classes if counts.columns.isin(classes).all() else range(self.width)
        log_counts = np.log1p(counts.reindex(columns=columns).fillna(0).to_numpy(float))
        self._log_priors = log_counts - log_counts.mean(axis=1, keepdims=True)

    def _build_f_head(self, shape: Shape) -> keras.Model:
        units = 1 if self.width == 2 else self.width
        if self._log_priors is None or "f_head" in (self.custom_heads or {}):
            return self.build_head("f_head", shape, (), units)
        output = build_dense_layer(units, self.members)
        biases = 2 * self.prior_gain * self._log_priors[:, -units:]  # f is half a logit difference.
        output.bias_initializer = keras.initializers.Constant(biases if self.members else biases[0])
        return build_float32_head(shape, [output])

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        self.trunk = self.build_head("trunk", shape, self.hidden)
        self.f_head = self._build_f_head(self.trunk.output_shape)
        if self.auxiliary:
            self.auxiliary_head = self.build_head(
                "auxiliary_head", self.trunk.output_shape, (), self.width
            )
        member_axis, band_count = shape[1:-1], len(self.band_costs)
        self.mean_f = self.add_state_weight("mean_f", (*member_axis, 1), "ones")
        if self.band == "scalar":
            self.rho = self.add_weight((*member_axis, band_count), "zeros", name="rho")
        elif self.band == "constant":
            self.rho_head = self._build_constant_head((None, *member_axis, 1), band_count)
        else:
            if self.rejection_backbone is not None:
                shape = self.extract_features(self.rejection_backbone, x, False).shape
            gain = 1.0 if self.joint else _NEAR_ZERO_GAIN
            self.rho_head = self.build_head(
                "rho_head",
                shape,
                self.rejection_hidden,
                band_count,
                gain=gain,
                dropout=self.rejection_dropout,
            )

    def _build_constant_head(self, shape: Shape, band_count: int) -> keras.Model:
        """Omit batch norm, which would map a constant to 0, and dropout, which would vary it."""
        if "rho_head" in (self.custom_heads or {}):
            return self.build_head("rho_head", shape, (), band_count)
        output = build_dense_layer(band_count, self.members, gain=_NEAR_ZERO_GAIN)
        if self.joint:
            # All rows share one pre-activation, so a negative one would never receive a gradient.
            limit = math.sqrt(6 / ([1, *self.rejection_hidden][-1] + band_count))
            output.kernel_initializer = keras.initializers.RandomUniform(0, limit, draw_seed())
            output.bias_initializer = keras.initializers.Constant(_CONSTANT_HEAD_BIAS)
        hidden_layers = build_dense_stack(self.rejection_hidden, self.members)
        return build_float32_head(shape, [*hidden_layers, output])

    def _run_rejection_head(self, features: Tensor, x: Tensor, training: bool) -> Tensor:
        """Return the pre-activation of `rho`, which may lack the batch axis."""
        if self.band == "scalar":
            return self.rho
        if self.band == "constant":
            return self.rho_head(ops.ones((1, *self.rho_head.input_shape[1:])))
        if self.rejection_backbone is not None:
            features = self.extract_features(self.rejection_backbone, x, training)
        elif training and not self.joint:
            features = ops.stop_gradient(features)
        return self.rho_head(features, training=training)

    def run_heads(self, features: Tensor, x: Tensor, training: bool) -> Heads:
        trunk = self.trunk(features, training=training)
        logits = self.f_head(trunk)
        heads = {"logits": ops.concatenate([-logits, logits], -1) if self.width == 2 else logits}
        if self.auxiliary:
            heads["auxiliary"] = self.auxiliary_head(trunk)
        rho = self._run_rejection_head(features, x, training)
        if self.band != "instance":
            rho = rho + ops.zeros_like(logits[..., :1])
        if self.joint:
            return heads | {"rho": ops.relu(rho + self.rho_offset)}
        relative_rho = ops.sigmoid(rho + _INITIAL_RHO_LOGIT)
        return heads | {"rho": _MAX_RELATIVE_RHO * self.mean_f * relative_rho}

    def add_derived_outputs(self, heads: Heads) -> Heads:
        logits = heads["logits"]
        if self.width == 2:
            f = logits[..., 1]
        else:
            f = losses.top_two_margin(ops.argmax(logits, axis=-1), logits)
        return super().add_derived_outputs(heads | {"f": f})

    def margin(self, heads: Heads) -> Tensor:
        return ops.abs(heads["f"])[..., None] - heads["rho"]

    def _compute_band_loss(self, z: Tensor, rho: Tensor, gamma: Tensor) -> Tensor:
        costs = ops.convert_to_tensor(np.asarray(self.d, "float32"))
        return ops.mean(losses.double_sigmoid(z[..., None], rho, costs, gamma), axis=-1)

    def compute_double_sigmoid_loss(self, y: Tensor, heads: Heads) -> Tensor:
        """Return each row's double sigmoid loss at `d` and `gamma`, averaged over the bands."""
        z = losses.top_two_margin(y, heads["logits"])
        return self._compute_band_loss(z, heads["rho"], self.gamma)

    def _compute_decoupled_loss(self, y: Tensor, heads: Heads, training: bool) -> Tensor:
        z = losses.top_two_margin(y, heads["logits"])
        loss = losses.double_sigmoid(z, _PREDICTOR_RHO / self.gamma, _PREDICTOR_COST, self.gamma)
        z = ops.stop_gradient(z)
        loss += ops.where(
            training and self.is_warming_up(),
            self.compute_row_losses(y, heads["logits"] * self.gamma),
            self._compute_band_loss(z, heads["rho"], _RELATIVE_GAMMA / self.mean_f),
        )
        if training:
            batch_mean = ops.mean(ops.abs(z), axis=0)[..., None]
            self.mean_f.assign(0.9 * self.mean_f + 0.1 * batch_mean + 1e-6)
        return loss

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        if self.joint:
            loss = self.compute_double_sigmoid_loss(y, heads)
        else:
            loss = self._compute_decoupled_loss(y, heads, training)
        if self.auxiliary:
            auxiliary_loss = self.compute_row_losses(y, heads["auxiliary"])
            loss = self.alpha * loss + (1 - self.alpha) * auxiliary_loss
        return compute_weighted_mean(loss, weights)
