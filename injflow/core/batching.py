"""Taking many images a few at a time, or in groups that are alike."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import Shape

K = TypeVar("K", bound=Hashable)
A = TypeVar("A", Tensor, np.ndarray)

_PIXELS_AT_ONCE = {"cpu": 2**16}
"""Few enough for a network's activations to stay in the cache. A round number, with no recorded tuning."""
_PIXELS_AT_ONCE_ON_ACCELERATORS = 2**22
"""A round number, not tuned."""


def batch_size(image_shape: Shape, device: torch.device) -> int:
    """As many images as keep a CPU's work in its cache, or an accelerator busy."""
    return max(1, _PIXELS_AT_ONCE.get(device.type, _PIXELS_AT_ONCE_ON_ACCELERATORS) // math.prod(image_shape))


def training_batch_size(image_shape: Shape, device: torch.device, long_run: bool = False) -> int:
    """For a convolutional network. On a CPU, many small steps learn the most at first.

    A long run gains more from larger ones, which also keep a second core busy.
    """
    return min(32, max(2, batch_size(image_shape, device) // (1 if long_run else 4)))


def in_batches(function: Callable[[Tensor], Tensor], rows: Tensor, size: int) -> Tensor:
    """`function` of the rows, `size` of them at a time, joined along the first axis."""
    return torch.cat([function(batch) for batch in rows.split(size)])


def grouped(keys: Iterable[K]) -> dict[K, np.ndarray]:
    """The places at which each key stands."""
    places: dict[K, list[int]] = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return {key: np.array(found) for key, found in places.items()}


def taken(values: A, places: np.ndarray) -> A:
    """The rows at some rising `places`. One row for all stays one."""
    if len(values) in (1, len(places)):
        return values
    if isinstance(values, np.ndarray):
        return values[places]
    return values.index_select(0, torch.tensor(places, device=values.device))
