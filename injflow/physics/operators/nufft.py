"""Sampling of k-space on any trajectory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from injflow.core.product import Product
from injflow.physics.nonuniform import density_weights, to_images, to_samples
from injflow.physics.operators.base import Groups, LinearOperator, unweighted
from injflow.physics.operators.fourier import Fourier

_LEAST_SHOTS = 5
"""With fewer shots, each is too large a share of the scan to hold back, so every sample is a group."""


@dataclass(frozen=True, eq=False)
class Nufft(LinearOperator):
    """w·F v at the points of `trajectory` (B, shots, samples, 2), for coil images v (…, B, K, H, W) of these `sides`.

    Points are in cycles per field of view. `weights` w is (B, K, shots, samples), or 1 along any of those axes.
    FINUFFT runs on the CPU. `gram` calls it only once, for its kernel, and then stays on the device.
    """

    trajectory: Tensor
    weights: Tensor
    sides: tuple[int, ...]
    stacked = ("trajectory", "weights")

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(*x.shape[:-4], max(x.shape[-4], len(self.trajectory)), -1, -1, -1)
        samples = Product.apply(x, self._to_samples, self._to_images)
        if self.trajectory.requires_grad:
            samples = samples + self._first_order_change(x.detach())
        return samples * self.weights

    def adjoint(self, y: Tensor) -> Tensor:
        return Product.apply(y * self.weights, self._to_images, self._to_samples)

    def gram(self, x: Tensor) -> Tensor:
        """By Toeplitz embedding: AᴴA is a circular convolution on a grid of twice the sides."""
        return Product.apply(x, self._convolved, self._convolved)

    def perturbed_gram(self, x: Tensor, white: Tensor) -> Tensor:
        return self.gram(x) + self.adjoint(white)

    def precondition(self, y: Tensor) -> Tensor:
        """Density compensation."""
        return unweighted(unweighted(y * self._density, self.weights), self.weights)

    def groups(self, y: Tensor) -> Groups:
        if (shots := y.shape[-2]) < _LEAST_SHOTS:
            return replace(super().groups(y), name="shots")
        return Groups(torch.arange(shots, device=y.device).view(1, 1, -1, 1), "shots")

    def measured(self, response: Tensor) -> Tensor:
        return self.weights != 0

    def weighted(self, weights: Tensor) -> Self:
        other = replace(self, weights=self.weights * weights)
        # The density is slow to find, and depends on the trajectory alone.
        if "_density" in vars(self):
            vars(other)["_density"] = self._density
        return other

    @property
    def complex_images(self) -> bool:
        return True

    @cached_property
    def _points(self) -> np.ndarray:
        return self.trajectory.flatten(1, 2).numpy(force=True)

    @cached_property
    def _density(self) -> Tensor:
        density = np.stack([density_weights(points, self.sides) for points in self._points])
        return torch.from_numpy(density).view(-1, 1, *self.trajectory.shape[1:3]).to(self.weights)

    @cached_property
    def _spectrum(self) -> Tensor:
        """The eigenvalues (B, 1 or K, 2H, 2W) of `gram`'s convolution."""
        weights = self.weights.expand(self.scans, -1, *self.trajectory.shape[1:3]).flatten(2).cpu().double()
        adjoint = partial(to_images, sides=tuple(2 * side for side in self.sides))
        kernel = _for_each_scan(adjoint, weights.square().to(torch.cdouble), 2 * self._points)
        spectrum = torch.fft.fft2(torch.fft.ifftshift(kernel, (-2, -1))).real
        return (2 * spectrum / math.sqrt(math.prod(self.sides))).to(self.weights)

    def _convolved(self, x: Tensor) -> Tensor:
        """A CPU takes one coil of one draw at a time, which stays in its cache."""
        if not x.is_cpu:
            return self._filtered(x, self._spectrum)
        result = x.new_empty(x.shape)
        spectrum = self._spectrum.expand(*x.shape[:-2], -1, -1)
        for index in np.ndindex(x.shape[:-2]):
            result[index] = self._filtered(x[index], spectrum[index])
        return result

    def _filtered(self, x: Tensor, spectrum: Tensor) -> Tensor:
        """Pad, convolve and crop. Transforming one axis at a time skips the lines that are only padding."""
        height, width = self.sides
        padded = torch.fft.fft(torch.fft.fft(x, 2 * height, -2), 2 * width, -1)
        torch.view_as_real(padded).mul_(spectrum[..., None])
        return torch.fft.ifft(torch.fft.ifft(padded)[..., :width], dim=-2)[..., :height, :]

    def _to_samples(self, x: Tensor) -> Tensor:
        samples = _for_each_scan(to_samples, x.movedim(-4, 0), self._points, 2)
        return samples.movedim(0, -3).unflatten(-1, self.trajectory.shape[1:3])

    def _to_images(self, y: Tensor) -> Tensor:
        adjoint = partial(to_images, sides=self.sides)
        return _for_each_scan(adjoint, y.flatten(-2).movedim(-3, 0), self._points).movedim(0, -4)

    def _first_order_change(self, x: Tensor) -> Tensor:
        """Zero, but with the samples' gradient in the trajectory: ∂(F v)/∂k = F(−2πi r v/N)."""
        displacement = (self.trajectory - self.trajectory.detach())[:, None]
        change = x.new_zeros(())
        for axis, side in enumerate(self.sides):
            positions = (torch.arange(side, device=x.device) - side // 2).view(-1, *[1] * (1 - axis))
            derivative = self._to_samples(x * positions * (-2j * math.pi / side))
            change = change + displacement[..., axis] * derivative
        return change


@dataclass(frozen=True, eq=False)
class DisplacedGrid(Nufft):
    """Samples near a Cartesian grid, laid out and grouped as `Fourier`'s are. `weights` holds the mask."""

    def precondition(self, y: Tensor) -> Tensor:
        return Fourier(self.weights, self.sides).precondition(y)

    def groups(self, y: Tensor) -> Groups:
        return Fourier(self.weights, self.sides).groups(y)


def _for_each_scan(
    transform: Callable[[np.ndarray, np.ndarray], np.ndarray], values: Tensor, points: np.ndarray, axes: int = 1
) -> Tensor:
    """`transform` of the last `axes` of `values` (B, …), at each scan's `points` (B or 1, M, 2)."""
    rows = values.resolve_conj().reshape(len(values), -1, *values.shape[-axes:]).numpy(force=True)
    points = np.broadcast_to(points, (len(rows), *points.shape[1:]))
    results = np.stack(list(map(transform, rows, points)))
    return torch.from_numpy(results).view(*values.shape[:-axes], *results.shape[2:]).to(values.device)
