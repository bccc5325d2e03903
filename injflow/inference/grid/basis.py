"""The flow's synthesis T⁻¹ and its transpose, laid out for solves over many draws.

A bundle of draws lies along the channels, last in memory, so that each coupling is a depthwise convolution that fills
a processor's vectors. Haar's halves are left to the coefficients, so that a level takes only sums.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from injflow.model.grid.transform import CELL, LEVELS, Transform

CHANNELS = 16
"""Real numbers for each coefficient in a full bundle: as many as a CPU's widest vector holds."""


class Basis:
    """Maps rows of coefficients (G·B, n) to `count` images (count, G, B, P, H, W) for each row.

    `phase` (B, P, H, W) multiplies the images. A row holds the three details of each level, from the finest, and then
    the code, each as (P, h, w, channels).
    """

    def __init__(self, transform: Transform, phase: Tensor, real: bool, count: int) -> None:
        self.phase, self.real, self.count, self.channels = phase, real, count, count * (1 if real else 2)
        self._sides = [side + -side % CELL for side in phase.shape[-2:]]
        self._conjugate = phase.conj_physical()
        self._kernels = [lifting.depthwise(self.channels) for lifting in transform]
        self._flipped = [[kernels.flip(-2, -1) for kernels in level] for level in self._kernels]

    def rows(self, bands: Sequence[Tensor]) -> Tensor:
        """The rows (B, n) that hold these bands (B·P, channels, h, w) of the flow's own, alike for every draw."""
        parts: list[Tensor] = []
        for level, band in enumerate(bands):
            pieces = band.div(2 ** min(level + 1, LEVELS)).chunk(3 if level < LEVELS else 1, 1)
            parts += (piece.permute(0, 2, 3, 1).repeat(1, 1, 1, self.count) for piece in pieces)
        return self._joined(parts, len(self.phase))

    def images(self, rows: Tensor) -> Tensor:
        """T⁻¹, times the phase."""
        planes, height, width = self.phase.shape[1:]
        sides = [(self._sides[0] >> level, self._sides[1] >> level) for level in range(1, LEVELS + 1) for _ in "hvd"]
        sides.append(sides[-1])
        parts = rows.split([planes * h * w * self.channels for h, w in sides], 1)
        *bands, x = (part.reshape(-1, *side, self.channels) for part, side in zip(parts, sides, strict=True))
        for level in reversed(range(LEVELS)):
            (predict, update), details = self._kernels[level], bands[3 * level : 3 * level + 3]
            for band, kernel in zip(details, update, strict=True):
                x = _convolved(band, kernel).add_(x)
            across, down, both = (_convolved(x, kernel).add_(d) for d, kernel in zip(details, predict, strict=True))
            blocks = x.new_empty(len(x), x.shape[1], 2, x.shape[2], 2, self.channels)
            for row, (mean, step) in enumerate([(x + down, across + both), (x.sub_(down), across.sub_(both))]):
                torch.add(mean, step, out=blocks[:, :, row, :, 0])
                torch.sub(mean, step, out=blocks[:, :, row, :, 1])
            x = blocks.flatten(3, 4).flatten(1, 2)
        x = x if self.real else torch.view_as_complex(x.unflatten(3, (-1, 2)))
        x = x[:, :height, :width].movedim(3, 0).to(self.phase.dtype, memory_format=torch.contiguous_format).contiguous()
        x = x.view(self.count, -1, *self.phase.shape)
        return x if self.real else x.mul_(self.phase)

    def adjoint(self, images: Tensor) -> Tensor:
        """The transpose of `images`."""
        x = (images.real if self.real else images * self._conjugate).flatten(1, 3)
        if list(x.shape[2:]) != self._sides:
            x = pad(x, (0, self._sides[1] - x.shape[3], 0, self._sides[0] - x.shape[2]))
        x = x.movedim(0, 3).contiguous()
        x, bands = x if self.real else torch.view_as_real(x).flatten(3), list[Tensor]()
        for predict, update in self._flipped:
            blocks = x.view(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, self.channels)
            top, bottom = (blocks[:, :, row].unbind(3) for row in (0, 1))
            means, steps = (top[0] + top[1], bottom[0] + bottom[1]), (top[0] - top[1], bottom[0] - bottom[1])
            x, details = means[0] + means[1], (steps[0] + steps[1], means[0].sub_(means[1]), steps[0].sub_(steps[1]))
            for band, kernel in zip(details, predict, strict=True):
                x.add_(_convolved(band, kernel))
            bands += (band.add_(_convolved(x, kernel)) for band, kernel in zip(details, update, strict=True))
        return self._joined([*bands, x], images.shape[1] * images.shape[2])

    @staticmethod
    def _joined(bands: list[Tensor], count: int) -> Tensor:
        return torch.cat([band.reshape(count, -1) for band in bands], 1)


def _convolved(x: Tensor, kernel: Tensor) -> Tensor:
    return conv2d(x.permute(0, 3, 1, 2), kernel, padding=1, groups=len(kernel)).permute(0, 2, 3, 1)
