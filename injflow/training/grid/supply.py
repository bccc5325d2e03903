"""Patches and operators for an accelerator, made by the CPU's other cores while it trains.

A patch takes hundreds of small operations, which an accelerator would launch more slowly than a CPU does them.
"""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from injflow.core.arrays import derived_seed

T = TypeVar("T")

_MOST_WORKERS, _SPARED_CORES = 16, 2


def drafted_ahead(draft: Callable[[], T], device: torch.device) -> Callable[[], T]:
    """`draft`, which a CPU calls itself. For an accelerator, other processes call it ahead of time.

    Their seeds follow from the random state at the first call, whatever their number.
    """
    return draft if device.type == "cpu" else _loaded(draft, device).__next__


def _loaded(draft: Callable[[], T], device: torch.device) -> Iterator[T]:
    # Only a fork shares the images and needs no guard in the user's script. A Dask worker may have no children.
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    workers = min(_MOST_WORKERS, max(1, torch.get_num_threads() - _SPARED_CORES)) if forks else 0
    yield from DataLoader(
        _Seeded(draft),
        batch_size=None,
        sampler=count(int(torch.randint(2**62, ()))),
        num_workers=workers,
        multiprocessing_context="fork" if forks else None,
        pin_memory=device.type == "cuda",
    )


@dataclass(frozen=True)
class _Seeded(Dataset[T]):
    draft: Callable[[], T]

    def __getitem__(self, index: int) -> T:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(derived_seed(str(index)))
            return self.draft()
