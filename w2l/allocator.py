"""Tell glibc when to hand freed memory back to the system."""

import ctypes
import gc
import mmap
import platform
from pathlib import Path

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
MEGABYTE = 2**20

_least = 0  # resident bytes, since memory was last given back


def keep_freed_memory() -> None:
    """A step frees tens of megabytes that the next one needs again, and faulting them back in
    page by page can cost more than all its quantizers."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)
        mallopt(M_TRIM_THRESHOLD, 1024 * MEGABYTE)
        mallopt(M_TOP_PAD, 64 * MEGABYTE)


def give_back_freed_memory() -> None:
    """Each thread keeps what it freed, where no other can use it, and that adds up to gigabytes.

    In a program with many objects this takes seconds, so it waits until there is enough to gain.
    """
    global _least
    if platform.libc_ver()[0] == "glibc":
        _least = min(_least, _resident())
        if _resident() > _least + 100 * MEGABYTE:
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
            _least = _resident()


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
