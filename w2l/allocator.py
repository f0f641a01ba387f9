"""Tell glibc when to hand freed memory back to the system."""

import ctypes
import gc
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
MEGABYTE = 2**20


def keep_freed_memory() -> None:
    """A step frees tens of megabytes that the next one needs again, and faulting them back in
    page by page can cost more than all its quantizers."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)
        mallopt(M_TRIM_THRESHOLD, 1024 * MEGABYTE)
        mallopt(M_TOP_PAD, 64 * MEGABYTE)


def give_back_freed_memory() -> None:
    """Each thread keeps what it freed, where no other can use it, and that adds up to gigabytes."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
