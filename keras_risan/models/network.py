"""The traced part that every method shares: a backbone with heads, and its forward pass."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_risan import losses
from keras_risan.models import embedding
from keras_risan.models.layers.dense import build_dense_layer, build_dense_stack
from keras_risan.models.layers.table_features import TableFeatures
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.scores import Ranking
from keras_risan.utils.errors import (
    RisanError,
    format_names,
    format_option,
    make_unknown_choice_error,
)
from keras_risan.utils.types import Json, Tensor

type Heads = dict[str, Tensor]
type Shape = tuple[int | None, ...]


def compute_weighted_mean(row_losses: Tensor, weights: Tensor) -> Tensor:
    """Average over the batch axis, as Keras does with sample weights."""
    return ops.mean(row_losses * weights, axis=0)


class Network(keras.Model):
    """A backbone with heads. `AbstainingModel` documents the arguments."""

    ranking: Ranking = "margin"
    native_rule_description: str | None = None  # The published rule that `margin > 0` implements.
    supports_regression: ClassVar[bool] = False
    needs_row_indices: ClassVar[bool] = False
    head_names: ClassVar[tuple[str, ...]] = ()  # The heads that `custom_heads` may replace.

    def __init__(
        self,
        backbone: keras.Layer,
        *,
        classes: int | Sequence[Any] | None = None,
        regression: bool = False,
        hidden: Sequence[int] = (),
        rejection_hidden: Sequence[int] = (),
        head_dropout: float = 0.0,
        rejection_dropout: float | None = None,
        batch_norm_momentum: float = 0.9,
        label_smoothing: float = 0.0,
        mirror: bool = False,
        members: int | None = None,
        preprocessing: keras.Layer | None = None,
        custom_heads: Mapping[str, keras.Model] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if regression and not self.supports_regression:
            raise RisanError(
                f"{type(self).__name__} only classifies, and the target is continuous. Use "
                "`method='selectivenet'`, `method='mc-dropout'` or `task='classification'`."
            )
        for name in (custom_heads or {}).keys() - self.head_names:
            raise make_unknown_choice_error("head", name, self.head_names)
        # Stored weights are addressed by attribute name and by creation order. Keep both.
        self.backbone, self.preprocessing = backbone, preprocessing
        self._config_names: list[str] = []
        self.remember(
            regression=regression,
            hidden=hidden,
            rejection_hidden=rejection_hidden,
            head_dropout=head_dropout,
            rejection_dropout=rejection_dropout,
            batch_norm_momentum=batch_norm_momentum,
            label_smoothing=label_smoothing,
            mirror=mirror,
            members=members,
            custom_heads=dict(sorted(custom_heads.items())) if custom_heads else None,
        )
        self.classes: Any = None
        if classes is not None:
            self._set_classes(range(classes) if isinstance(classes, int) else classes)
        self.target_scale = (0.0, 1.0)
        self.progress = self.add_state_weight("progress", (3,))  # See `set_progress`.

    def _set_classes(self, classes: Any) -> None:
        labels = [label.item() if isinstance(label, np.generic) else label for label in classes]
        if len(labels) < 2:
            raise RisanError(
                f"At least two classes are required. Received only: {format_names(labels)}."
            )
        if self.built and len(labels) != self.width:
            raise RisanError(
                f"The model was built for {self.width} classes, and the labels have {len(labels)}. "
                f"Pass {format_option('classes', len(labels))} to the constructor."
            )
        self.classes = labels

    # Methods that a subclass implements.

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        """Create the layers for features of `shape`. `x` is the backbone's symbolic input."""
        raise NotImplementedError

    def run_heads(self, features: Tensor, x: Tensor, training: bool) -> Heads:
        """Return `logits`, and any other output that `margin` and `objective` need."""
        raise NotImplementedError

    def margin(self, heads: Heads) -> Tensor:
        """Return (..., bands) confidence scores. The method's native rule answers above 0."""
        raise NotImplementedError

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        """Return the loss, reduced over the batch axis only."""
        raise NotImplementedError

    # Methods that a subclass may override.

    @classmethod
    def get_config_for_operating_point(cls, point: OperatingPoint, costs: Sequence[float]) -> Json:
        """Return the constructor arguments that train for `point`, or for each of `costs`."""
        return {}

    @property
    def band_costs(self) -> list[float]:
        """The cost `d` that each band of `margin` was trained for."""
        return []

    def get_default_point(self) -> OperatingPoint:
        """Return the operating point that `calibrate` uses when given none."""
        return OperatingPoint(d=self.band_costs[0]) if self.band_costs else OperatingPoint()

    def get_warmup_epochs(self, epochs: int) -> int:
        """Return how many of `epochs` precede the training of the rejection head."""
        return 0

    def add_derived_outputs(self, heads: Heads) -> Heads:
        """Add the outputs that are computed after averaging over members and mirror images."""
        return heads | {"margin": self.margin(heads)}

    # Helpers for subclasses.

    def remember(self, **arguments: Any) -> None:
        """Store constructor arguments as attributes, and in the saved config."""
        for name, value in arguments.items():
            setattr(self, name, value)
        self._config_names += list(arguments)

    def add_state_weight(self, name: str, shape: Shape, initializer: str = "zeros") -> Any:
        """Create a non-trainable variable that `objective` may assign."""
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer,
            trainable=False,
            aggregation="only_first_replica",
        )

    @property
    def width(self) -> int:
        """The number of logits."""
        return 1 if self.regression else len(self.classes or (0, 1))

    def stack(
        self,
        shape: Shape,
        widths: Sequence[int],
        units: int | None = None,
        gain: float = 1.0,
        dropout: float | None = None,
    ) -> keras.Model:
        """Build a float32 head for inputs of `shape`.

        Args:
            shape: The input shape, including the batch axis.
            widths: The units of the hidden layers, each with ReLU, batch norm and dropout.
            units: The width of a final linear layer; None omits it.
            gain: Scales the final layer's initial weights.
            dropout: The dropout rate; by default `head_dropout`.
        """
        rate = self.head_dropout if dropout is None else dropout
        layers = build_dense_stack(
            widths, self.members, rate, True, batch_norm_momentum=self.batch_norm_momentum
        )
        layers.append(
            build_dense_layer(units, self.members, gain=gain) if units else keras.layers.Identity()
        )
        return build_float32_head(shape, layers)

    def build_head(
        self,
        name: str,
        shape: Shape,
        widths: Sequence[int],
        units: int | None = None,
        **options: Any,
    ) -> keras.Model:
        """Return the built `custom_heads[name]` if there is one, else the result of `stack`."""
        if name not in (self.custom_heads or {}):
            return self.stack(shape, widths, units, **options)
        head = self.custom_heads[name]
        output_shape = head(keras.KerasTensor(shape)).shape
        if units not in (None, output_shape[-1]):
            raise RisanError(
                f"`custom_heads` must give {name!r} {units} output units. Received: {output_shape[-1]}."
            )
        return head

    def compute_row_losses(self, y: Tensor, logits: Tensor) -> Tensor:
        """Return the cross-entropy, or for regression the squared error of standardized targets."""
        if self.regression:
            return ops.square((logits[..., 0] - y) / self.target_scale[1])
        return losses.cross_entropy(y, logits, self.label_smoothing)

    def convert_to_target_units(self, outputs: Tensor) -> Tensor:
        mean, deviation = self.target_scale
        return outputs * deviation + mean if self.regression else outputs

    def extract_features(self, network: keras.Layer, x: Tensor, training: bool) -> Tensor:
        """Return the float32 outputs of `network`, pooled to one vector per row and member."""
        return self._pool_features(network(x, training=training))

    def set_progress(self, epoch: int, epochs: int, warmup_epochs: int | None = None) -> None:
        """Set the current epoch, the epoch count and the warm-up length that `objective` reads."""
        warmup_epochs = self.get_warmup_epochs(epochs) if warmup_epochs is None else warmup_epochs
        self.progress.assign(np.array([epoch, epochs, warmup_epochs], "float32"))

    def is_warming_up(self) -> Tensor:
        return self.progress[0] < self.progress[2]

    def get_head_weights(self) -> list[keras.Variable]:
        """Return the weights that belong to neither `backbone` nor `preprocessing`."""
        networks = [net for net in (self.backbone, self.preprocessing) if net is not None]
        excluded = {id(weight) for network in networks for weight in network.weights}
        return [weight for weight in self.weights if id(weight) not in excluded]

    def get_output_variables(self) -> list[keras.Variable]:
        """Return the weights of each head's final linear layer."""
        networks = [
            getattr(self, name) for name in ("backbone", "preprocessing", *self._config_names)
        ]
        networks += [getattr(self, name) for name in self.head_names if name.endswith("trunk")]
        return [
            weight
            for head in self.layers
            if isinstance(head, keras.Model) and not any(head is other for other in networks)
            for weight in head.layers[-1].trainable_weights
        ]

    # The forward pass.

    def build_from_inputs(self, x: Any) -> None:
        """Create the weights for `x`, a structure of `KerasTensor`s."""
        x = x if self.preprocessing is None else self.preprocessing(x)
        if self.members:  # The member axis has size `members` in training and 1 afterwards.
            x = keras.KerasTensor((None, None, x.shape[-1]))
        self.build_heads(self.extract_features(self.backbone, x, False).shape, x)

    def _pool_features(self, outputs: Tensor) -> Tensor:
        return ops.cast(outputs, "float32") if self.members else embedding.pool_features(outputs)

    def _run_backbone(self, x: Tensor, training: bool) -> tuple[Tensor, list[Tensor]]:
        """Return the backbone's output, and the activations that make up the embedding."""
        outputs, block_outputs = embedding.run_blocks(self.backbone, x, training)
        # The members' features are not comparable, and a table has guards of its own.
        if self.members or isinstance(self.preprocessing, TableFeatures):
            return outputs, []
        return outputs, block_outputs or [outputs]

    def forward_single_view(self, x: Tensor, training: bool) -> Heads:
        """Return the heads without mirror averaging; outside training, also `embedding`."""
        frozen_outputs: list[Tensor] = []
        if self.preprocessing is not None:
            x, frozen_outputs = embedding.run_blocks(self.preprocessing, x, False)
        is_shared_by_members = self.members and len(x.shape) == 2
        x = ops.expand_dims(x, 1) if is_shared_by_members else x
        outputs, block_outputs = self._run_backbone(x, training)
        heads = self.run_heads(self._pool_features(outputs), x, training)
        if is_shared_by_members and not training:
            heads = {name: ops.mean(value, axis=1) for name, value in heads.items()}
        if not training and (activations := frozen_outputs or block_outputs):
            return heads | {"embedding": embedding.compute_embedding(activations)}
        return heads

    def call(self, x: Tensor, training: bool = False) -> Heads:
        if not keras.tree.is_nested(x) and keras.backend.standardize_dtype(x.dtype) == "uint8":
            x = ops.cast(x, "float32")
        heads = self.forward_single_view(x, bool(training))
        if self.mirror and not training:
            mirrored = self.forward_single_view(ops.flip(x, axis=2), False)
            heads = {name: (value + mirrored[name]) / 2 for name, value in heads.items()}
        heads = self.add_derived_outputs(heads)
        return heads if training else self._invalidate_nonfinite_rows(x, heads)

    def _invalidate_nonfinite_rows(self, x: Any, heads: Heads) -> Heads:
        """Give a NaN margin to rows with non-finite inputs, which a ReLU can turn into zeros."""
        is_finite = ops.all(ops.isfinite(heads["logits"]), axis=-1)
        # Preprocessing may impute missing values.
        for tensor in keras.tree.flatten(x) if self.preprocessing is None else ():
            if keras.backend.is_float_dtype(tensor.dtype):
                axes = tuple(range(len(is_finite.shape), len(tensor.shape)))
                is_finite &= ops.all(ops.isfinite(tensor), axes) if axes else ops.isfinite(tensor)
        margin = ops.where(is_finite[..., None], heads["margin"], float("nan"))
        return heads | {"margin": margin, "is_finite": is_finite}


def build_float32_head(shape: Shape, layers: Sequence[keras.Layer]) -> keras.Model:
    """Return `layers` as a built `Sequential` that ignores the global dtype policy."""
    for layer in layers:
        layer.dtype_policy = "float32"
    return keras.Sequential([keras.Input(shape[1:]), *layers])
