"""Giving freed memory back between pieces of work."""

import ctypes
import gc
import platform


def tidy_heap() -> None:
    """Without it, a run's memory grows with its chunks.

    Python's collector counts objects and not bytes, so a cycle that holds a few large arrays can last for long. And
    the gaps that tensors leave in glibc's heap add up.
    """
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
