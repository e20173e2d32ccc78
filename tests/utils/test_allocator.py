import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource, keras_risan
from keras_risan.utils.allocator import tune_allocator
{setup}
start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(20):
    blocks = [b"x" * 2**20 for _ in range(40)]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(
    ("setup", "environment", "is_reused"),
    [
        ("", {}, False),
        ("tune_allocator()", {}, True),
        ("tune_allocator()", {"MALLOC_ARENA_MAX": "2"}, False),
    ],
    ids=["import alone", "tuned", "configured by the user"],
)
def test_freed_memory_is_retained_only_when_tuned(setup, environment, is_reused):
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    command = [sys.executable, "-c", SCRIPT.format(setup=setup)]
    page_fault_count = int(subprocess.check_output(command, env=clean | environment))
    assert (page_fault_count < 40_000) == is_reused
