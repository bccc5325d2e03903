"""Working through many scans in parts that fit the device, with every core busy."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import torch

from injflow.core.devices import free_memory, is_out_of_memory

log = logging.getLogger(__name__)

T = TypeVar("T")

_SHARE_OF_MEMORY = 0.6
"""The rest is for the libraries' workspaces and for gaps between blocks. A round number, not tuned."""
_MOST_LANES = 4
"""Threads take turns at Python's lock, so beyond these each is given several cores. Measured with two only."""


def part_size(device: torch.device, bytes_each: int, otherwise: int) -> int:
    """As many scans as fit a GPU's free memory. Elsewhere it is `otherwise`, which should suit a CPU's cache."""
    free = free_memory(device)
    return otherwise if free is None else max(1, int(_SHARE_OF_MEMORY * free / bytes_each))


def in_parts(
    function: Callable[[slice], T], count: int, size: int, device: torch.device, threaded: bool = True
) -> list[T]:
    """`function` of consecutive slices of at most `size` that cover `count`, in order.

    A part that runs out of memory is halved, as are all later ones. On a CPU, if `function` may be `threaded`, parts
    run side by side on a share of the cores each, which is far quicker than all the cores on one small operation.
    """
    threads, grad = torch.get_num_threads(), torch.is_grad_enabled()

    def run(whole: slice) -> list[T]:
        nonlocal size
        found, left = list[T](), whole
        while left.start < left.stop:
            part = _evenly(left, size)[0]
            try:
                with torch.set_grad_enabled(grad):
                    found.append(function(part))
                left = slice(part.stop, left.stop)
            except (RuntimeError, MemoryError) as error:
                if (length := part.stop - part.start) == 1 or not is_out_of_memory(error):
                    raise
                size = min(size, (length + 1) // 2)
                log.info("Out of memory with %d scans at once. Going on with %d.", length, size)
        return found

    parts = _evenly(slice(0, count), size)
    lanes = min(threads, len(parts), _MOST_LANES) if threaded and device.type == "cpu" else 1
    if lanes <= 1:
        return [found for part in parts for found in run(part)]
    pool = ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(threads // lanes,))
    try:
        return [found for results in pool.map(run, parts) for found in results]
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _evenly(whole: slice, size: int) -> list[slice]:
    length = whole.stop - whole.start
    count = max(1, math.ceil(length / size))
    return [slice(*ends) for ends in pairwise(whole.start + length * index // count for index in range(count + 1))]
