"""Several images' measurements, which go through each operation together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.noise_table import normal_rows
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator

_PIXELS_IN_A_GROUP = 2**20
"""A CPU is quicker with tensors of a few MB than with larger ones, for which it must ask for fresh memory."""


@dataclass(frozen=True)
class WhitenedBatch:
    """`data` (B, M) = A x + N(0, I), for one whitened operator or a stack of B.

    `streams` (B,) are seeds that follow from the user's and from each scan, so that order and chunking do not matter.
    """

    operator: WhitenedOperator
    data: Tensor
    streams: Tensor

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, scans: slice | Tensor) -> WhitenedBatch:
        return WhitenedBatch(self.operator[scans], self.data[scans], self.streams[scans])

    def seeds(self, purpose: str) -> Tensor:
        """(B,): seeds that depend on the stream and the purpose."""
        return self.streams ^ derived_seed(purpose)

    def random(self, purpose: str, *shape: int) -> Tensor:
        """Standard normal numbers (B, *shape) that depend on the stream and the purpose, and on no device."""
        return normal_rows(self.seeds(purpose), torch.Size(shape).numel(), self.data).view(-1, *shape)

    def errors(self, images: Tensor) -> Tensor:
        """‖y − A x‖²/σ², from each scan's images (B, K, d) to (B, K)."""

        def errors(scans: slice) -> tuple[Tensor]:
            group = images[scans]
            measured = self.operator[scans].forward(group.flatten(0, 1)).unflatten(0, group.shape[:2])
            return ((measured - self.data[scans, None]).square().sum(2),)

        return self.in_groups(errors, 4 * images.shape[1])[0]

    def misfit(self, images: Tensor) -> Tensor:
        """(B,): the root mean square of (y − A x)/σ, over the measurements and each scan's images (B, K, d)."""
        return (self.errors(images).mean(1) / self.operator.counts).sqrt()

    def in_groups(self, function: Callable[[slice], tuple[Tensor, ...]], images_each: int) -> tuple[Tensor, ...]:
        """Apply `function` to slices of the scans, and join its results. An accelerator takes all the scans at once.

        `images_each` is the function's memory for one scan, in images. It sets how many scans a CPU takes at a time.
        """
        size = max(1, _PIXELS_IN_A_GROUP // (images_each * self.operator.pixels))
        if size >= len(self) or not self.data.is_cpu:
            return function(slice(None))
        parts = [function(slice(first, first + size)) for first in range(0, len(self), size)]
        return tuple(torch.cat(pieces) for pieces in zip(*parts, strict=True))
