"""A Gaussian on images in which each pixel is regressed on the neighbours that come before it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.arrays import Shape

_WITHIN_CHANNEL = [(0, dy, dx) for dy in (-2, -1, 0) for dx in range(-2, 3) if (dy, dx) < (0, 0)]
"""(channel, row, column) offsets of the 12 pixels of a 5×5 window that come before its centre."""
_CHANNEL_BEFORE = [(-1, 0, 0), (-1, 0, -1), (-1, -1, -1), (-1, -1, 0), (-1, -1, 1)]
"""The same pixel in the channel before, and the four of its 3×3 window that come before it."""


def neighbourhood(image_shape: Shape) -> tuple[tuple[int, ...], Tensor]:
    """How far back each neighbour lies in the flattened image, and for which pixels it exists: (neighbours, d)."""
    channels, height, width = image_shape
    offsets = _WITHIN_CHANNEL + (_CHANNEL_BEFORE if channels > 1 else [])
    c, y, x = torch.meshgrid(torch.arange(channels), torch.arange(height), torch.arange(width), indexing="ij")
    inside = [(c + dc >= 0) & (y + dy >= 0) & (x + dx >= 0) & (x + dx < width) for dc, dy, dx in offsets]
    lags = tuple(max(0, -((dc * height + dy) * width + dx)) for dc, dy, dx in offsets)
    return lags, torch.stack(inside).flatten(1)


@dataclass(frozen=True)
class CausalGaussian:
    """N(0, S) on flattened images, with S⁻¹ = WᵀW and W = diag(1/s)(I − Φ).

    Φ is strictly lower triangular: Φ[i, i − lags[j]] = weights[…, j, i]. `scale` is s, with shape (…, d).
    """

    scale: Tensor
    weights: Tensor
    lags: tuple[int, ...]

    def __getitem__(self, rows: slice | Tensor | tuple[slice, None]) -> "CausalGaussian":
        return CausalGaussian(self.scale[rows], self.weights[rows], self.lags)

    def log_prob(self, residual: Tensor) -> Tensor:
        """log N(r; 0, S) = −‖W r‖²/2 − Σ log s − (d/2) log 2π, from (…, d) to (…), in nats."""
        return -(self.whiten(residual).square() / 2 + self.scale.log() + math.log(2 * math.pi) / 2).sum(-1)

    def whiten(self, residual: Tensor) -> Tensor:
        """W r, for rows (…, d). It is standard normal where r ~ N(0, S)."""
        padded = torch.nn.functional.pad(residual, (max(self.lags), 0))
        innovation = residual.clone()
        for weight, window in self._terms():
            innovation.addcmul_(weight, padded[..., window], value=-1)
        return innovation / self.scale

    def whiten_transposed(self, white: Tensor) -> Tensor:
        """Wᵀ e, for rows (…, d). It has covariance S⁻¹ where e is standard normal."""
        scaled = white / self.scale
        padded = torch.nn.functional.pad(scaled, (max(self.lags), 0))
        for weight, window in self._terms():
            padded[..., window].addcmul_(weight, scaled, value=-1)
        return padded[..., max(self.lags) :]

    def precision_product(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """v ↦ S⁻¹v for a solver's inner loop: it takes no gradients, and each call overwrites the last one's result."""
        margin, precision = max(self.lags), self.scale.pow(-2)
        source, target = like.new_zeros(2, *like.shape[:-1], margin + like.shape[-1])
        terms = [(weight, source[..., window], target[..., window]) for weight, window in self._terms()]

        def product(vector: Tensor) -> Tensor:
            source[..., margin:] = vector
            innovation = vector.clone()
            for weight, earlier, _ in terms:
                innovation.addcmul_(weight, earlier, value=-1)
            target[..., margin:] = innovation.mul_(precision)
            for weight, _, earlier in terms:
                earlier.addcmul_(weight, innovation, value=-1)
            return target[..., margin:]

        return product

    def precision_diagonal(self) -> Tensor:
        """diag(S⁻¹)."""
        squared = CausalGaussian(self.scale.square(), -self.weights.square(), self.lags)
        return squared.whiten_transposed(torch.ones_like(self.scale))

    def precision_diagonals(self) -> tuple[tuple[int, ...], Tensor]:
        """The lags at which S⁻¹ has entries, and S⁻¹[p, p − lag] for each of them: (…, lags, d)."""
        own, pixels = (0, *self.lags), self.scale.shape[-1]
        taps = torch.cat([torch.ones_like(self.scale)[..., None, :], -self.weights], -2) / self.scale[..., None, :]
        pairs = [(j, k) for j, near in enumerate(own) for k, far in enumerate(own) if near <= far < pixels]
        lags = tuple(sorted({own[k] - own[j] for j, k in pairs}))
        diagonals = taps.new_zeros(*taps.shape[:-2], len(lags), pixels)
        for j, k in pairs:
            diagonal = diagonals[..., lags.index(own[k] - own[j]), : pixels - own[j]]
            diagonal.addcmul_(taps[..., j, own[j] :], taps[..., k, own[j] :])
        return lags, diagonals

    def average(self, count: int) -> "CausalGaussian":
        """One Gaussian for each `count` along axis 0. To average Φ and s², not S, keeps the sparse form."""
        scale, weights = (each.unflatten(0, (-1, count)) for each in (self.scale, self.weights))
        return CausalGaussian(scale.square().mean(1).sqrt(), weights.mean(1), self.lags)

    def _terms(self) -> list[tuple[Tensor, slice]]:
        starts = [max(self.lags) - lag for lag in self.lags]
        windows = [slice(start, start + self.scale.shape[-1]) for start in starts]
        return list(zip(self.weights.unbind(-2), windows, strict=True))
