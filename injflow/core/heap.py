"""Keeping freed memory for the next tensor, and giving it back between pieces of work."""

import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
"""glibc's numbers for them."""


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, which must clear each page again for a solve's next step.

    This holds for the whole process, so only the command line asks for it.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_TRIM_THRESHOLD, 2**30), (_MMAP_THRESHOLD, 2**28), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def tidy_heap() -> None:
    """Without it, a run's memory grows with its chunks.

    Python's collector counts objects and not bytes, so a cycle that holds a few large arrays can last for long. And
    the gaps that tensors leave in glibc's heap add up.
    """
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
