"""Selection of the compute precision and the devices."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_risan.utils.errors import make_parameter_error

_CPU_INFO = Path("/proc/cpuinfo")


def is_tensorflow_backend() -> bool:
    return bool(keras.config.backend() == "tensorflow")


def _supports_bfloat16() -> bool:
    if not is_tensorflow_backend():
        return not keras.distribution.list_devices()[0].startswith("cpu")
    import tensorflow as tf

    if gpus := tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpus[0])
        return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
    return _CPU_INFO.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", _CPU_INFO.read_text()))


def select_precision() -> str:
    """Return `RISAN_PRECISION` if set, else mixed bfloat16 where it is native, else float32."""
    return os.environ.get("RISAN_PRECISION") or (
        "mixed_bfloat16" if _supports_bfloat16() else "float32"
    )


@contextlib.contextmanager
def use_dtype_policy(name: str) -> Iterator[None]:
    """Apply the dtype policy `name` to the layers created in this context."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


def _list_devices() -> list[str]:
    if not is_tensorflow_backend():
        return list(keras.distribution.list_devices())
    import tensorflow as tf

    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name for device in devices]


def use_devices(count: int) -> contextlib.AbstractContextManager[Any]:
    """Return a context whose models split each batch between `count` devices."""
    if count == 1:
        return contextlib.nullcontext()
    devices = _list_devices()
    if not 1 <= count <= len(devices):
        raise make_parameter_error("devices", f"from 1 to {len(devices)} on this machine", count)
    if is_tensorflow_backend():
        import tensorflow as tf

        strategy = tf.distribute.MirroredStrategy(devices[:count])
    else:
        strategy = keras.distribution.DataParallel(devices=devices[:count])
    return strategy.scope()  # type: ignore[no-any-return]
