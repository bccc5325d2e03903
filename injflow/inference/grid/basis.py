"""The three-level Haar basis, which is the flow's transform without its couplings.

It is orthonormal and acts on each 8×8 block alone. So it is one strided convolution, which is cheap enough for every
step of a solve.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d, pad, pixel_unshuffle

from injflow.model.grid.transform import CELL, Transform


class HaarBasis:
    """Maps rows of coefficients (N·B, n) to images (N, B, P, H, W) that are multiplied by `phase` (B, P, H, W)."""

    def __init__(self, phase: Tensor, real: bool) -> None:
        self._phase = phase
        self._conjugate = phase.conj_physical()
        self._real = real
        self._kernel = _kernel(1 if real else 2, phase.real.dtype, phase.device)
        self._blocks = [-(-side // CELL) for side in phase.shape[-2:]]

    def rows(self, bands: Sequence[Tensor]) -> Tensor:
        """The rows (B, n) that hold these bands (B·P, channels, h, w)."""
        blocks = torch.cat([pixel_unshuffle(band, band.shape[2] // self._blocks[0]) for band in bands], 1)
        return blocks.permute(0, 2, 3, 1).reshape(len(self._phase), -1)

    def images(self, rows: Tensor) -> Tensor:
        """Synthesis: the images (N, B, P, H, W) that have these coefficients."""
        blocks = rows.view(-1, *self._blocks, len(self._kernel)).permute(0, 3, 1, 2)
        x = conv_transpose2d(blocks, self._kernel, stride=(CELL, 1)).permute(0, 2, 3, 1).flatten(2)
        x = x if self._real else torch.view_as_complex(x.contiguous().unflatten(2, (-1, 2)))
        x = x[:, : self._phase.shape[2], : self._phase.shape[3]].unflatten(0, (-1, *self._phase.shape[:2]))
        return x.to(self._phase.dtype) if self._real else x * self._phase

    def adjoint(self, images: Tensor) -> Tensor:
        """The transpose of `images`."""
        x = (images.real if self._real else images * self._conjugate).flatten(0, 2)
        if any(extra := [-side % CELL for side in x.shape[1:]]):
            x = pad(x, (0, extra[1], 0, extra[0]))
        x = (x if self._real else torch.view_as_real(x)).contiguous().view(*x.shape[:2], self._blocks[1], -1)
        blocks = conv2d(x.permute(0, 3, 1, 2), self._kernel, stride=(CELL, 1))
        return blocks.permute(0, 2, 3, 1).reshape(images.shape[0] * images.shape[1], -1)


@lru_cache(8)
def _kernel(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(coefficients, `CELL`·channels, `CELL`, 1). A block's columns act as channels, which vectorises better."""
    pixels = torch.eye(channels * CELL**2, dtype=dtype, device=device).view(-1, CELL, CELL, channels)
    matrix = torch.cat([band.flatten(1) for band in Transform(False).analyse(pixels.permute(0, 3, 1, 2))], 1)
    return matrix.T.reshape(len(matrix), CELL, 1, -1).permute(0, 3, 1, 2)
