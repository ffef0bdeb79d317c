"""A setting of the C allocator, for processes that run large models on the CPU."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h


def keep_freed_memory() -> None:
    """glibc hands each block of over 32 MiB back to the system, which clears it for the next step.

    That takes a third of a step's time. The setting lasts, so `Detector` leaves it to its caller.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
