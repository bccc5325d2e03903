"""Working through many scans in parts that fit the device, with every core busy."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import pairwise
from typing import TypeVar

import torch

from injflow.core import progress
from injflow.core.devices import free_memory
from injflow.core.halving import Halving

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
    threads, grad, halving = torch.get_num_threads(), torch.is_grad_enabled(), Halving(size)

    def run(rows: range) -> list[T]:
        with torch.set_grad_enabled(grad):
            return [result for _, result in halving.map(lambda part: function(slice(part.start, part.stop)), rows)]

    parts = _evenly(count, size)
    lanes = min(threads, len(parts), _MOST_LANES) if threaded and device.type == "cpu" else 1
    if lanes <= 1:
        return [found for part in parts for found in run(part)]
    pool = ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(threads // lanes,))
    try:
        # After Ctrl-C or an error, the other lanes stop at their next step.
        with progress.abandoning():
            futures = [pool.submit(copy_context().run, run, part) for part in parts]
            return [found for future in futures for found in future.result()]
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def on_the_host(function: Callable[[int], T], rows: Iterable[int]) -> list[T]:
    """NumPy's work on each row, in as many threads as torch has here. An accelerator would otherwise wait for it."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, rows))


def _evenly(count: int, size: int) -> list[range]:
    parts = max(1, math.ceil(count / size))
    return [range(*ends) for ends in pairwise(count * index // parts for index in range(parts + 1))]
