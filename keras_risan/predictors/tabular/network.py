"""The member that averages one multilayer perceptron per fold."""

import numpy as np

from keras_risan.predictors.tabular.features import compute_dense_features
from keras_risan.predictors.tabular.member import Arrays, Member, multiply_matrices, to_tensor
from keras_risan.utils.types import Namespace, Tensor

PROJECTION = "projection"


def run_perceptron(xp: Namespace, features: Tensor, weights: Arrays) -> Tensor:
    """Return the logits of the ReLU network with the weights `kernel_<layer>` and `bias_<layer>`.

    A `PROJECTION` among the weights is applied first.
    """
    values = features
    if PROJECTION in weights:
        values = multiply_matrices(xp, values, weights[PROJECTION])
    for layer in range(sum(name.startswith("kernel") for name in weights)):
        if layer:  # NumPy's `maximum` with a scalar takes three times as long.
            values = values.clip(0.0, np.inf, out=values) if xp is np else xp.relu(values)
        values = multiply_matrices(xp, values, weights[f"kernel_{layer}"])
        values += to_tensor(xp, weights[f"bias_{layer}"][..., None, :])
    return values


class NetworkMember(Member):
    """Perceptrons on the dense features. The kernels and biases have a leading fold axis."""

    kind = "network"

    def compute_outputs(self, x: Tensor, xp: Namespace = np) -> dict[str, Tensor]:
        features = compute_dense_features(xp, x, self.arrays)
        weights = {name: self.arrays[name] for name in self.config["weight_names"]}
        return {"logits": xp.mean(run_perceptron(xp, features, weights), axis=0)}
