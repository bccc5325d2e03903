"""The soft projection's learned wavelet: x ↔ (d1, d2, d3, c), three levels of details and the coarse image."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from injflow.layers.wavelet import Lifting

LEVELS = 3
CELL = 2**LEVELS
"""The side of the block of pixels that one entry of the code stands for."""


class Transform(nn.ModuleList):
    """A linear bijection of images (B, C, H, W) whose sides are multiples of `CELL`. It keeps volume."""

    def __init__(self, couplings: bool = True) -> None:
        super().__init__(Lifting(couplings) for _ in range(LEVELS))

    def __iter__(self) -> Iterator[Lifting]:
        return cast(Iterator[Lifting], super().__iter__())

    def pyramid(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The coarse image and the details of each level, from the finest."""
        levels = []
        for lifting in self:
            x, details = lifting.analyse(x)
            levels.append((x, details))
        return levels

    def analyse(self, x: Tensor) -> list[Tensor]:
        """The bands [d1, d2, d3, c]."""
        levels = self.pyramid(x)
        return [*(details for _, details in levels), levels[-1][0]]

    def synthesise(self, bands: Sequence[Tensor]) -> Tensor:
        """The inverse of `analyse`."""
        x = bands[-1]
        for lifting, details in reversed(list(zip(self, bands, strict=False))):
            x = lifting.synthesise(x, details)
        return x


def wrapped(x: Tensor) -> Tensor:
    """Images (…, H, W), continued periodically until both sides are multiples of `CELL`."""
    for axis in (-2, -1):
        if extra := -x.shape[axis] % CELL:
            x = x.index_select(axis, torch.arange(x.shape[axis] + extra, device=x.device) % x.shape[axis])
    return x
