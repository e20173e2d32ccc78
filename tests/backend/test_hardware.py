from pathlib import Path

import keras
import pytest
import tensorflow as tf

from keras_risan.backend import hardware
from keras_risan.utils.errors import RisanError


@pytest.fixture(autouse=True)
def use_fake_cpu(monkeypatch):
    monkeypatch.delenv("RISAN_PRECISION", raising=False)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(hardware, "_CPU_INFO", Path("cpuinfo"))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("avx2 avx512f", "float32"),
        ("avx512_bf16", "mixed_bfloat16"),
        ("amx_bf16", "mixed_bfloat16"),
    ],
)
def test_precision_follows_the_cpu_flags(flags, expected):
    Path("cpuinfo").write_text(f"flags: {flags}")
    assert hardware.select_precision() == expected


@pytest.mark.parametrize(
    ("capability", "expected"), [((7, 5), "float32"), ((8, 0), "mixed_bfloat16")]
)
def test_precision_follows_the_gpu_capability(monkeypatch, capability, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["gpu"])
    details = {"compute_capability": capability}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
    assert hardware.select_precision() == expected


def test_environment_variable_overrides_the_precision(monkeypatch):
    monkeypatch.setenv("RISAN_PRECISION", "mixed_float16")
    assert hardware.select_precision() == "mixed_float16"


def test_dtype_policy_is_restored_on_exit():
    with hardware.use_dtype_policy("mixed_bfloat16"):
        assert keras.layers.Dense(1).compute_dtype == "bfloat16"
    assert keras.layers.Dense(1).compute_dtype == "float32"


def test_unavailable_device_count_is_refused():
    with pytest.raises(RisanError, match="`devices` must be from 1 to"):
        hardware.use_devices(99)
