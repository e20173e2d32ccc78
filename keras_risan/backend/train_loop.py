"""Keras's `fit`, with inputs prepared on the device and many steps per call."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_risan.backend.hardware import is_tensorflow_backend

_MAX_BYTES_PER_CALL = 2**26


class _StepDataset(keras.utils.PyDataset):
    """The batches of `steps`; with a step size above 1, that many stacked on a leading axis."""

    def __init__(self, get_batch: Callable[[int], Any], steps: range) -> None:
        super().__init__()
        self.get_batch, self.steps = get_batch, steps

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Any:
        first, count = self.steps[index], self.steps.step
        if count == 1:
            return self.get_batch(first)
        batches = map(self.get_batch, range(first, first + count))
        return keras.tree.map_structure(lambda *arrays: np.stack(arrays), *batches)


def _build_tf_dataset(get_batch: Callable[[int], Any], steps: range, example: Any) -> Any:
    """Return the batches of `steps` without `from_generator`, which Keras uses for a `PyDataset`.

    That operation lowers glibc's trim threshold for the whole process, after which every step
    page-faults its tensors in again.
    """
    import tensorflow as tf

    arrays = keras.tree.flatten(example)

    def load_batch(step: Any) -> Any:
        tensors = tf.numpy_function(
            lambda index: keras.tree.flatten(get_batch(int(index))),
            [step],
            [tf.as_dtype(array.dtype) for array in arrays],
        )
        shaped = map(tf.ensure_shape, tensors, (array.shape for array in arrays))
        return keras.tree.pack_sequence_as(example, list(shaped))

    options = tf.data.Options()
    options.autotune.enabled = False  # Closing the iterator would wait for its thread's next run.
    dataset = tf.data.Dataset.range(steps.start, steps.stop).map(load_batch)
    return dataset.prefetch(1).with_options(options)


def _select_steps_per_call(batch: Any, steps_per_epoch: int) -> int:
    """Return the largest divisor of `steps_per_epoch` whose batches fit in one transfer."""
    if is_tensorflow_backend():
        import tensorflow as tf

        has_accelerator = bool(tf.config.get_visible_devices("GPU"))
    else:
        has_accelerator = not keras.distribution.list_devices()[0].startswith("cpu")
    if not has_accelerator or keras.distribution.distribution() is not None:
        return 1
    limit = max(1, _MAX_BYTES_PER_CALL // sum(array.nbytes for array in keras.tree.flatten(batch)))
    return max(count for count in range(1, limit + 1) if steps_per_epoch % count == 0)


def fit_steps(
    model: keras.Model,
    get_batch: Callable[[int], Any],
    prepare_inputs: Callable[[Any], Any],
    epochs: range,
    steps_per_epoch: int,
    callbacks: Sequence[keras.callbacks.Callback],
) -> None:
    """Train a compiled `model` on `get_batch(step)` for each step of `epochs`.

    Dispatching each step from Python would leave an accelerator idle most of the time.
    """
    inputs, y = get_batch(0)
    count = _select_steps_per_call((inputs, y), steps_per_epoch)
    train_step = model.train_step

    def run_step(*arguments: Any) -> Any:
        *state, (inputs, y) = arguments  # JAX passes the variables first.
        return train_step(*state, (prepare_inputs(inputs), y))

    def scan_steps(state: Any, batches: Any) -> Any:
        import jax

        state, logs = jax.lax.scan(lambda *step: run_step(*step)[::-1], _as_lists(state), batches)
        return keras.tree.map_structure(lambda values: values[-1], logs), state

    # Keras's own `steps_per_execution` is one compiled loop on TensorFlow only.
    stacked_count = count if keras.config.backend() == "jax" else 1
    model.steps_per_execution = count // stacked_count
    model.train_step = scan_steps if stacked_count > 1 else run_step
    model.train_function = None
    # Keras would build the metrics from a batch that is neither prepared nor unstacked.
    build_metrics = model._symbolic_build
    model._symbolic_build = lambda *_, **__: build_metrics(data_batch=(prepare_inputs(inputs), y))
    steps = range(epochs.start * steps_per_epoch, epochs.stop * steps_per_epoch, stacked_count)
    dataset = (
        _build_tf_dataset(get_batch, steps, (inputs, y))
        if is_tensorflow_backend()
        else _StepDataset(get_batch, steps)
    )
    try:
        keras.Model.fit(
            model,
            dataset,
            epochs=epochs.stop,
            initial_epoch=epochs.start,
            steps_per_epoch=steps_per_epoch // stacked_count,
            shuffle=False,
            verbose=0,
            callbacks=list(callbacks),
        )
    finally:
        del model.train_step, model._symbolic_build
        model.train_function, model.steps_per_execution = None, 1


def _as_lists(state: Any) -> tuple[list[Any], ...]:
    return tuple(list(group) for group in state)
