"""Scans in the form that the prior of any size works on: data = A x + noise·N(0, I), with A scaled to a gain near 1.

Images are complex (B, P, H, W). The P planes are the colour channels, or the parts of an object that overlap. Axes
before B hold several images for each scan, such as draws.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import torch
from torch import Tensor

from injflow.core.noise_table import normal_rows
from injflow.physics.adapters import flat
from injflow.physics.whitened import WhitenedOperator, normal_numbers


@dataclass(frozen=True, kw_only=True)
class LinearModel(ABC):
    """`data` (B, …) is real or complex, and zero where nothing was measured. `noise` (B,) is that of each real number.

    The images of a `real` model have no imaginary part. `steps` is how many conjugate-gradient steps a move towards
    the data takes. With B = 1, the operator takes any number of images.
    """

    data: Tensor
    noise: Tensor
    real: bool
    steps: int

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """(P, H, W)."""

    @property
    @abstractmethod
    def measured(self) -> Tensor:
        """Which entries of `data` are measurements. It broadcasts to `data`."""

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """A x."""

    @abstractmethod
    def adjoint(self, v: Tensor) -> Tensor:
        """Aᴴ v, or its real part for a `real` model."""

    @abstractmethod
    def normal(self, x: Tensor) -> Tensor:
        """AᴴA x."""

    @abstractmethod
    def weighted(self, factor: Tensor) -> Self:
        """The model with A and `data` multiplied by `factor`, which broadcasts to `data`. Zero leaves an entry out."""

    def compressed(self, images: Tensor) -> Self:
        """A model that tells nearly as much of objects like `images`, and may be quicker. Its data may be other."""
        return self

    def with_noise(self, noise: Tensor) -> Self:
        """The model with another noise level. It keeps what has been worked out, none of which depends on that."""
        other = copy.copy(self)
        vars(other)["noise"] = noise
        return other

    @cached_property
    def backprojection(self) -> Tensor:
        """Aᴴ data."""
        return self.adjoint(self.data)

    def random_noise(self, seed: int, count: int, std: Tensor) -> Tensor:
        """`count` draws of noise of `std` (B,) on the measurements, or one for each scan where `count` is B."""
        shape = count, *self.data.shape[1:]
        if self.data.is_complex():
            white = torch.view_as_complex(normal_numbers(seed, (*shape, 2), self.noise))
        else:
            white = normal_numbers(seed, shape, self.noise)
        return white * self.measured * per_scan(std, white)

    def white_noise(self, seeds: Tensor) -> Tensor:
        """Standard normal numbers in the shape of the data, unmeasured entries included, for seeds (…, B)."""
        shape = self.data.shape[1:]
        if not self.data.is_complex():
            return normal_rows(seeds, shape.numel(), self.noise).unflatten(-1, shape)
        return torch.view_as_complex(normal_rows(seeds, 2 * shape.numel(), self.noise).unflatten(-1, (*shape, 2)))

    def noisy_normal(self, x: Tensor, seeds: Tensor) -> Tensor:
        """A draw of Aᴴ(A x + e) for standard normal e, for each image (…, B, P, H, W) and its seed (…, B)."""
        return self.normal(x) + self.adjoint(self.white_noise(seeds))

    def residual_std(self, x: Tensor) -> Tensor:
        """The root mean square of data − A x over the real numbers that were measured, for each image."""
        count = self.measured.flatten(1).sum(1) * (flat(self.data).shape[1] // self.measured[0].numel())
        return (flat(self.forward(x).sub_(self.data)).square_().sum(1) / count).sqrt()

    def normalised(self) -> Self:
        """Divided by g, where g² = tr (AᴴA)²/tr AᴴA is 1 for any projection. One ridge then suits every operator."""
        probe = _probe(self.shape, self.real, self.noise.dtype, self.noise.device).expand(len(self.data), -1, -1, -1)
        response = flat(self.normal(probe))
        gain = (response.square().sum(1) / (response * flat(probe)).sum(1)).sqrt()
        return replace(self.weighted(per_scan(1 / gain, self.data)), noise=self.noise / gain)


@dataclass(frozen=True, kw_only=True)
class AnyPhysics(LinearModel):
    """Any deepinv operator, by way of its whitened form, which the scans share. `data` is (B, M).

    `weights` is each scan's own factor on that: (B, 1), which keeps the operator's shortcuts to AᴴA, or (B, M).
    Unless the model is `real`, the operator's two channels are the real and imaginary parts of one plane.
    """

    operator: WhitenedOperator
    weights: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operator.shape if self.real else (1, *self.operator.shape[1:])

    @cached_property
    def measured(self) -> Tensor:
        return self.operator.weight * self.weights > 0

    def forward(self, x: Tensor) -> Tensor:
        return self.operator.forward(self._rows(x)).unflatten(0, x.shape[:-3]) * self.weights

    def adjoint(self, v: Tensor) -> Tensor:
        return self._images(self.operator.adjoint((v * self.weights).flatten(0, -2))).unflatten(0, v.shape[:-1])

    def normal(self, x: Tensor) -> Tensor:
        if self.weights.shape[1] > 1:
            return self.adjoint(self.forward(x))
        rows = self.operator.normal(self._rows(x)).unflatten(0, x.shape[:-3]) * self.weights.square()
        return self._images(rows).view(x.shape)

    def weighted(self, factor: Tensor) -> Self:
        if len(factor) == 1 < factor.shape[1]:
            operator = self.operator.weighted(factor[0])
            # Looking for a shortcut waits for the device, which is better done here than in a solve.
            _ = operator.spectrum
            return replace(self, data=self.data * factor, operator=operator)
        return replace(self, data=self.data * factor, weights=self.weights * factor)

    def _rows(self, x: Tensor) -> Tensor:
        return (x.real if self.real else torch.cat([x.real, x.imag], -3)).reshape(-1, self.operator.pixels)

    def _images(self, rows: Tensor) -> Tensor:
        x = rows.reshape(-1, *self.operator.shape).contiguous()
        return x.to(x.dtype.to_complex()) if self.real else torch.complex(x[:, :1], x[:, 1:])


def per_scan(values: Tensor, like: Tensor) -> Tensor:
    """(B,), with axes added so that it broadcasts to `like` (B, …)."""
    return values.view(-1, *[1] * (like.ndim - 1))


@lru_cache(16)
def _probe(shape: tuple[int, ...], real: bool, dtype: torch.dtype, device: torch.device) -> Tensor:
    """In CT a few low frequencies rule the gain, so it varies with the probe. The damping was chosen with this one."""
    white = normal_numbers(0, (1, *shape, 2), torch.empty(0, dtype=dtype, device=device))
    return torch.complex(white[..., 0], white[..., 1] * (not real))
