"""A multilayer perceptron in NumPy, where a fold trains in less time than Keras needs to trace it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from keras_risan.training.tabular.optimizer import Adam, Muon
from keras_risan.utils.types import Array


def compute_softmax(logits: Array) -> Array:
    """Return the softmax of each row, floored so that gradients never become denormal."""
    logits = np.asfortranarray(logits)  # Reductions over a short contiguous axis are slow.
    exponentials = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -25))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


class _Parameters(NamedTuple):
    """Views of one flat array, so that an update of all parameters is one array operation."""

    flat: Array
    kernels: list[Array]
    biases: list[Array]
    gates: Array


def _allocate_parameters(sizes: Sequence[int], gate_count: int) -> _Parameters:
    shapes = [*pairwise(sizes), *((size,) for size in sizes[1:]), (gate_count,)]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    flat = np.zeros(ends[-1], "float32")
    views = list(map(np.reshape, np.split(flat, ends[:-1]), shapes))
    return _Parameters(flat, views[: len(sizes) - 1], views[len(sizes) - 1 : -1], views[-1])


class Perceptron:
    """A ReLU network with dropout, a learned scale (gate) per input column, and weight averaging.

    Args:
        sizes: The width of the input, of each hidden layer and of the output.
        feature_columns: For each input feature, the index of the column whose gate it shares.
        dropout: The dropout rate after each hidden layer.
        gate_speed: The learning-rate multiplier of the gates.
        rng: The source of the initial weights and of the dropout masks.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        feature_columns: Array,
        dropout: float,
        gate_speed: float,
        rng: np.random.Generator,
    ) -> None:
        self._columns, self._gate_speed = feature_columns, gate_speed
        self._dropout, self._rng, self._masks = dropout, rng, np.empty(0, "float32")
        self._weights, self._gradients, self._average = (
            _allocate_parameters(sizes, feature_columns.max() + 1) for _ in range(3)
        )
        for kernel in self._weights.kernels:
            kernel[:] = rng.uniform(-1, 1, kernel.shape) * np.sqrt(6 / sum(kernel.shape))
        self._average.flat[:] = self._weights.flat
        hidden_kernels = self._weights.kernels[:-1]
        start = sum(kernel.size for kernel in hidden_kernels)
        self._optimizers: list[tuple[Muon | Adam, Array]] = [
            *zip(map(Muon, hidden_kernels), self._gradients.kernels, strict=False),
            (Adam(self._weights.flat[start:]), self._gradients.flat[start:]),
        ]

    def _get_scales(self, parameters: _Parameters) -> Array:
        return np.asarray(1 + self._gate_speed * parameters.gates[self._columns, None])

    def _draw_mask(self, shape: tuple[int, ...]) -> Array:
        """Return a random window of one long dropout mask; drawing each anew would dominate."""
        size = shape[0] * shape[1]
        if len(self._masks) < 2 * size:
            is_kept = self._rng.random(2 * size + 2**14, "float32") >= self._dropout
            self._masks = is_kept / np.float32(1 - self._dropout)
        start = self._rng.integers(len(self._masks) - size)
        return self._masks[start : start + size].reshape(shape)

    def get_arrays(self) -> dict[str, Array]:
        """Return a copy of the averaged weights, with the gates folded into the first kernel."""
        _, kernels, biases, _ = self._average
        arrays = {f"kernel_{layer}": kernel.copy() for layer, kernel in enumerate(kernels)}
        arrays["kernel_0"] *= self._get_scales(self._average)
        return arrays | {f"bias_{layer}": bias.copy() for layer, bias in enumerate(biases)}

    def compute_gradients(self, features: Array, y: Array) -> float:
        """Store the gradients of the mean cross-entropy, and return its value."""
        weights, gradients, scales = self._weights, self._gradients, self._get_scales(self._weights)
        kernels = [weights.kernels[0] * scales, *weights.kernels[1:]]
        inputs, masks = [features], []
        for kernel, bias in zip(kernels[:-1], weights.biases, strict=False):
            values = inputs[-1] @ kernel
            values += bias
            masks.append(self._draw_mask(values.shape) * (values > 0))
            values *= masks[-1]
            inputs.append(values)
        errors = compute_softmax(inputs[-1] @ kernels[-1] + weights.biases[-1])
        rows = np.arange(len(y))
        loss = -np.log(errors[rows, y]).mean()
        errors[rows, y] -= 1
        errors /= len(y)
        for layer in reversed(range(len(kernels))):
            np.matmul(inputs[layer].T, errors, out=gradients.kernels[layer])
            errors.sum(axis=0, out=gradients.biases[layer])
            if layer:
                errors = errors @ kernels[layer].T
                errors *= masks[layer - 1]
        by_feature = np.einsum("ij,ij->i", gradients.kernels[0], weights.kernels[0])
        gradients.gates[:] = np.bincount(self._columns, by_feature) * self._gate_speed
        gradients.kernels[0] *= scales
        return float(loss)

    def apply_gradients(self, learning_rate: float, weight_decay: float, averaging: float) -> None:
        """Update the weights, and move their moving average toward them by the share `averaging`."""
        for kernel in self._weights.kernels:
            kernel *= 1 - learning_rate * weight_decay
        for optimizer, gradient in self._optimizers:
            optimizer.apply_gradient(gradient, learning_rate)
        self._average.flat[:] += averaging * (self._weights.flat - self._average.flat)
