"""Passing many images through a network, a few at a time."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from injflow.core.arrays import Shape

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
