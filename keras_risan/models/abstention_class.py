"""The base of the methods that treat abstention as an additional class."""

from keras import ops

from keras_risan.models.base import AbstainingModel
from keras_risan.models.network import Heads, Shape
from keras_risan.utils.types import Tensor


def concatenate_logits(heads: Heads) -> Tensor:
    """Return the K class logits followed by the abstention logit."""
    return ops.concatenate([heads["logits"], heads["abstain_logit"][..., None]], axis=-1)


def compute_answer_log_odds(heads: Heads) -> Tensor:
    """Return `log((1 - p_abstain) / p_abstain)`."""
    return ops.logsumexp(heads["logits"], axis=-1) - heads["abstain_logit"]


class AbstentionClassModel(AbstainingModel):
    """One head with K + 1 logits. Rows are ranked by the probability of the last."""

    def build_heads(self, shape: Shape, x: Tensor) -> None:
        self.head = self.stack(shape, self.hidden, self.width + 1)

    def run_heads(self, features: Tensor, x: Tensor, training: bool) -> Heads:
        outputs = self.head(features, training=training)
        return {"logits": outputs[..., :-1], "abstain_logit": outputs[..., -1]}

    def margin(self, heads: Heads) -> Tensor:
        return compute_answer_log_odds(heads)[..., None]
