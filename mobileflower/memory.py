"""Process-wide memory settings. Only the command line applies them unasked."""

import atexit
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the system and faults the next one in."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


def collect_rarely() -> None:
    """Importing torch makes a million lasting objects, and scanning them costs a second."""
    gc.set_threshold(50_000, 100, 100)
    atexit.register(_leave_uncollected)


def _leave_uncollected() -> None:
    gc.freeze()
    # Triton's bindings would list the frozen objects as leaks.
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
