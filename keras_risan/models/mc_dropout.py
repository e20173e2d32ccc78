"""MC-dropout (Gal and Ghahramani 2016): abstain where the prediction varies under dropout."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_risan.backend.registration import register_serializable
from keras_risan.models.base import AbstainingModel
from keras_risan.models.layers.dense import draw_seed
from keras_risan.models.network import Heads, Shape, compute_weighted_mean
from keras_risan.utils.types import Tensor


@register_serializable
class MCDropout(AbstainingModel):
    """Ranks rows by the variance of the prediction over dropout masks before the last layer.

    The masks are fixed, so inference is deterministic, and the backbone runs once.

    Args:
        backbone: Any Keras network.
        rate: The dropout rate.
        passes: The number of masks.
        **kwargs: See `AbstainingModel`; `regression=True` is supported.

    Example:
        `kr.MCDropout(backbone, rate=0.5, passes=100)`
    """

    supports_regression = True

    def __init__(
        self, backbone: keras.Layer, rate: float = 0.5, passes: int = 100, **kwargs: Any
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.remember(rate=rate, passes=passes)
        self.dropout = keras.layers.Dropout(rate, seed=draw_seed(), dtype="float32")

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        self.trunk = self.stack(shape, self.hidden)
        self.head = self.stack(self.trunk.output_shape, (), self.width)

    def run_heads(self, features: Tensor, x: Tensor, training: bool) -> Heads:
        trunk = self.trunk(features, training=training)
        logits = self.convert_to_target_units(self.head(self.dropout(trunk, training=training)))
        if training:
            return {"logits": logits, "variance": ops.ones_like(logits[..., 0])}
        output = self.head.layers[-1]
        # Masking the kernel's rows equals masking the features, and is shared by the whole batch.
        # NumPy guarantees the stream of `RandomState`, so a saved model keeps its masks.
        masks = np.random.RandomState(0).random((self.passes, trunk.shape[-1], 1)) >= self.rate
        kernels = ops.expand_dims(output.kernel, -3) * (masks / (1 - self.rate)).astype("float32")
        equation = "bmh,mphk->bmpk" if self.members else "bh,phk->bpk"
        sampled_logits = ops.einsum(equation, trunk, kernels) + ops.expand_dims(output.bias, -2)
        if self.regression:
            samples = sampled_logits[..., 0]
        else:
            is_other = 1 - ops.one_hot(ops.argmax(logits, axis=-1), self.width)
            # The other classes' total probability has the same variance, and does not round to 1.
            samples = ops.sum(ops.softmax(sampled_logits) * ops.expand_dims(is_other, -2), axis=-1)
        deviations = samples - ops.mean(samples, axis=-1, keepdims=True)
        return {"logits": logits, "variance": ops.mean(ops.square(deviations), axis=-1)}

    def margin(self, heads: Heads) -> Tensor:
        return -ops.log(heads["variance"] + 1e-36)[..., None]

    def objective(self, y: Tensor, heads: Heads, weights: Tensor, training: bool) -> Tensor:
        return compute_weighted_mean(self.compute_row_losses(y, heads["logits"]), weights)
