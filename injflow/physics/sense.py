"""The linear model of Cartesian MRI. Training also puts masks, blur, random sensing and CT in its form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from injflow.physics.linear_model import LinearModel

_FEW_COILS, _LOST_POWER, _BACKGROUND = 3, 1e-3, 0.01
"""Compression drops the weakest virtual coils that hold this share of the maps' power, where the background counts
for this share of the object."""
_CACHED_SAMPLES = 2**19
"""The coils' samples that a CPU takes at once. Fewer were no quicker, and more leave its cache."""


@dataclass(frozen=True, kw_only=True)
class Sense(LinearModel):
    """data_k = w·F Σ_p S_pk x_p, with the plain orthonormal FFT, so that the zero frequency is at index 0.

    `maps` S is (B, P, K, H, W), and `weights` w is (B, 1 or K, H, W): for MRI, the mask. Either may have one row for
    all the scans. Where whole lines have one weight, `axes` names the one axis across them, since along the other the
    transform and its inverse cancel. A CPU finds that out for itself.
    """

    maps: Tensor
    weights: Tensor
    axes: tuple[int, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.maps.shape[1], *self.maps.shape[3:]

    @cached_property
    def measured(self) -> Tensor:
        return self.weights > 0

    def views(self, x: Tensor) -> Tensor:
        """The coils' images (…, B, K, H, W)."""
        return _spread(self.maps, x)

    def forward(self, x: Tensor) -> Tensor:
        return torch.fft.fft2(self.views(x), norm="ortho") * self.weights

    def adjoint(self, v: Tensor) -> Tensor:
        return self._kept(_gathered(self.maps.conj(), torch.fft.ifft2(v * self.weights, norm="ortho")))

    def normal(self, x: Tensor) -> Tensor:
        return self._in_blocks(self._normal, x)

    def noisy_normal(self, x: Tensor, seeds: Tensor) -> Tensor:
        return self._in_blocks(self._normal, x, seeds)

    def filtered(self, views: Tensor) -> Tensor:
        """Fᴴ w² F of the coils' images."""
        turn, axes, _, _, power = self._layout
        return turn(torch.fft.ifftn(torch.fft.fftn(turn(views), dim=axes).mul_(power), dim=axes, norm="forward"))

    def weighted(self, factor: Tensor) -> Self:
        return replace(self, data=self.data * factor, weights=self.weights * factor)

    def compressed(self, images: Tensor) -> Self:
        """Where whole lines are measured, each row of the image sees few combinations of the coils.

        So each row has its own virtual coils (Zhang, Pauly, Vasanawala and Lustig, 2013).
        """
        if len(self.axes or ()) != 1 or self.weights.shape[1] > 1 or self.maps.shape[2] <= _FEW_COILS:
            return self
        along = -2 if self.axes == (-1,) else -1
        power = images.real.square() + images.imag.square()
        seen = (power / power.mean((1, 2, 3), keepdim=True)).nan_to_num(1).clamp(_BACKGROUND, 1).sqrt()
        # (B, row, coil, P, place in the row)
        maps, seen = (x.movedim(along, 1).movedim(2, 3) for x in (self.maps, seen[:, :, None]))
        weighed = (maps * seen).flatten(3)
        values, vectors = (part.flip(-1) for part in torch.linalg.eigh((weighed @ weighed.mH).nan_to_num(0)))
        shares = values.sum(1) / values.sum((1, 2))[:, None]
        kept = shares.cumsum(1) - shares < 1 - _LOST_POWER
        # An eigenvector's phase is arbitrary. Fixing it lets a seed give the same noise in any batch.
        vectors = vectors * (torch.where((total := vectors.sum(2, keepdim=True)) == 0, 1, total)).sgn().conj()
        mixing = (vectors * kept[:, None, None])[..., : max(1, int(kept.sum(1).max()))].mH
        maps = (mixing @ maps.flatten(3)).unflatten(3, maps.shape[3:]).movedim(3, 2).movedim(1, along)
        lines = (mixing @ torch.fft.ifft(self.data, dim=along).movedim(along, 1)).movedim(1, along)
        return replace(self, maps=maps.contiguous(), data=torch.fft.fft(lines, dim=along).contiguous())

    def _normal(self, x: Tensor, seeds: Tensor | None = None) -> Tensor:
        turn, axes, maps, conjugates, power = self._layout
        spectra = torch.fft.fftn(_spread(maps, turn(x)), dim=axes).mul_(power)
        if seeds is not None:
            # White noise is white after a transform along the lines too, and in any order.
            spectra.addcmul_(self.white_noise(seeds).view(spectra.shape), power.real.sqrt().to(power))
        return self._kept(turn(_gathered(conjugates, torch.fft.ifftn(spectra, dim=axes, norm="forward"))))

    @cached_property
    def _layout(self) -> tuple[Callable[[Tensor], Tensor], tuple[int, ...], Tensor, Tensor, Tensor]:
        """A transposition that makes a single transform run along memory, its axes, and S, S* and w² turned by it."""
        weights, axes = self.weights, self.axes or (-2, -1)
        if self.axes is None and weights.is_cpu:
            axes = tuple(axis for axis in axes if (weights != weights.narrow(axis, 0, 1)).any()) or (-1,)

        def turn(x: Tensor) -> Tensor:
            return x.mT.contiguous() if axes == (-2,) else x

        maps, power = turn(self.maps), turn(weights).square() / math.prod(weights.shape[axis] for axis in axes)
        if len(axes) == 1:
            return turn, (-1,), maps, maps.conj_physical(), power[..., :1, :].to(maps.dtype)
        return turn, axes, maps, maps.conj_physical(), power.to(maps.dtype)

    def _in_blocks(self, function: Callable[..., Tensor], x: Tensor, *others: Tensor) -> Tensor:
        size = max(1, _CACHED_SAMPLES // self.data.numel())
        if not x.is_cpu or x.ndim == self.data.ndim or len(x) <= size:
            return function(x, *others)
        return torch.cat([function(*block) for block in zip(*(y.split(size) for y in (x, *others)), strict=True)])

    def _kept(self, x: Tensor) -> Tensor:
        return x.real.to(x.dtype) if self.real else x


def _spread(maps: Tensor, x: Tensor) -> Tensor:
    """Σ_p S_pk x_p."""
    views = maps[:, 0] * x[..., :1, :, :]
    for plane in range(1, maps.shape[1]):
        views = views + maps[:, plane] * x[..., plane, None, :, :]
    return views


def _gathered(conjugates: Tensor, views: Tensor) -> Tensor:
    """Σ_k S*_pk v_k. It may overwrite the views."""
    if conjugates.shape[1] > 1:
        return (conjugates * views.unsqueeze(-4)).sum(-3)
    views = views.mul_(conjugates[:, 0])
    return views.sum(-3, keepdim=True) if views.shape[-3] > 1 else views
