"""Training batches as a function of the seed and the step, so that a run resumes exactly."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from keras_risan.training.augmentation import augment_images, sample_parameters
from keras_risan.training.recipe import Augmentation, Recipe
from keras_risan.utils.types import Array, Tensor


class BatchSampler:
    """Draws the batch of any step. The last batch of an epoch wraps around to the full size.

    With `has_members`, a batch is (rows, members, ...) and each member draws from its own rows.
    """

    def __init__(
        self,
        x: Any,
        y: Array,
        member_indices: Sequence[Array],
        has_members: bool,
        recipe: Recipe,
        seed: int,
    ) -> None:
        self.x, self.y, self.member_indices, self.has_members = x, y, member_indices, has_members
        self.seed, self.augmentation = seed, recipe.augmentation
        self.is_augmented = len(x.shape) == 4 and recipe.augmentation != Augmentation()
        row_count = max(map(len, member_indices))
        self.batch_size = min(recipe.batch_size, row_count)
        self.steps_per_epoch = math.ceil(row_count / self.batch_size)
        self._get_order = lru_cache(2)(self._shuffle_indices)
        self._starts_flipped = np.random.default_rng(seed).random(len(y)) < 0.5

    def _shuffle_indices(self, epoch: int) -> Array:
        size = self.steps_per_epoch * self.batch_size
        orders = [
            np.resize(np.random.default_rng([self.seed, epoch]).permutation(indices), size)
            for indices in self.member_indices
        ]
        return np.stack(orders, axis=1) if self.has_members else orders[0]

    def get_batch(self, step: int) -> tuple[Any, Array]:
        """Return the inputs for `prepare_inputs` and the targets of `step`, counted from epoch 0."""
        epoch, index = divmod(step, self.steps_per_epoch)
        indices = self._get_order(epoch)[index * self.batch_size : (index + 1) * self.batch_size]
        x = np.asarray(self.x[indices])
        if not self.is_augmented:
            return x, self.y[indices]
        # Flips alternate by epoch, so each image is seen in both orientations equally often.
        is_flipped = self._starts_flipped[indices] ^ (epoch % 2 == 1)
        rng = np.random.default_rng([self.seed, epoch, index])
        parameters = sample_parameters(self.augmentation, is_flipped, x.shape[1:3], rng)
        return (x, parameters), self.y[indices]

    def prepare_inputs(self, inputs: Any) -> Tensor:
        """Return the model's input. This runs inside the training step, on the device."""
        return (
            augment_images(inputs[0], inputs[1], self.augmentation) if self.is_augmented else inputs
        )
