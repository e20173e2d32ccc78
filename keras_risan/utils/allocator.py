"""glibc allocator settings for the command line."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # From malloc.h.
_MEGABYTES = {_TRIM_THRESHOLD: 128, _TOP_PAD: 64, _MMAP_THRESHOLD: 32}


def tune_allocator() -> None:
    """Make glibc retain freed memory, unless the environment already configures malloc.

    By default each training step's tensors are unmapped and page-faulted in again, which can take
    half of the step's time on a virtual machine. Call it before other threads have allocated.
    """
    is_configured = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_configured:
        for option, megabytes in _MEGABYTES.items():
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
