"""The additive member: a logistic regression on the dense features and on every category."""

import numpy as np

from keras_risan.predictors.tabular.features import (
    compute_dense_features,
    find_category_indices,
    take_rows,
)
from keras_risan.predictors.tabular.member import Member, multiply_matrices, to_tensor
from keras_risan.utils.types import Namespace, Tensor


class LinearMember(Member):
    """The mean of the fold models, which is one linear model."""

    kind = "linear"

    def compute_outputs(self, x: Tensor, xp: Namespace = np) -> dict[str, Tensor]:
        features = compute_dense_features(xp, x, self.arrays)
        logits = multiply_matrices(xp, features, self.arrays["kernel"])
        logits += to_tensor(xp, self.arrays["bias"])
        if len(self.arrays["term_offsets"]):
            indices = find_category_indices(xp, x, self.arrays)
            weights = take_rows(xp, to_tensor(xp, self.arrays["category_weights"]), indices)
            logits += xp.sum(weights, axis=1)
        return {"logits": logits}
