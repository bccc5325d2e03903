"""Scans in the form that the prior of any size works on: data = A x + noise·N(0, I), with A scaled to a gain near 1.

Images are complex (B, P, H, W). The P planes are the colour channels, or the parts of an object that overlap.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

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

    def residual_std(self, x: Tensor) -> Tensor:
        """The root mean square of data − A x over the real numbers that were measured, for each image."""
        count = self.measured.expand(self.data.shape).flatten(1).sum(1) * (2 if self.data.is_complex() else 1)
        return (flat(self.data - self.forward(x)).square().sum(1) / count).sqrt()

    def normalised(self) -> Self:
        """Divided by g, where g² = tr (AᴴA)²/tr AᴴA is 1 for any projection. One ridge then suits every operator."""
        white = normal_numbers(0, (len(self.data), *self.shape, 2), self.noise)
        probe = torch.complex(white[..., 0], white[..., 1] * (not self.real))
        response = flat(self.normal(probe))
        gain = (response.square().sum(1) / (response * flat(probe)).sum(1)).sqrt()
        return replace(self.weighted(per_scan(1 / gain, self.data)), noise=self.noise / gain)


@dataclass(frozen=True, kw_only=True)
class Sense(LinearModel):
    """data_k = w·F Σ_p S_pk x_p, with the plain orthonormal FFT, so that the zero frequency is at index 0.

    `maps` S is (B, P, K, H, W), and `weights` w is (B, 1, H, W): for MRI, the mask.
    """

    maps: Tensor
    weights: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.maps.shape[1], *self.maps.shape[3:]

    @property
    def measured(self) -> Tensor:
        return self.weights > 0

    def views(self, x: Tensor) -> Tensor:
        """The coils' images (B, K, H, W)."""
        views = self.maps[:, 0] * x[:, :1]
        for plane in range(1, self.maps.shape[1]):
            views = views + self.maps[:, plane] * x[:, plane, None]
        return views

    def forward(self, x: Tensor) -> Tensor:
        return torch.fft.fft2(self.views(x), norm="ortho") * self.weights

    def adjoint(self, v: Tensor) -> Tensor:
        return self._combined(torch.fft.ifft2(v * self.weights, norm="ortho"))

    def normal(self, x: Tensor) -> Tensor:
        axes, power = self._filter
        return self._combined(torch.fft.ifftn(torch.fft.fftn(self.views(x), dim=axes).mul_(power), dim=axes))

    def weighted(self, factor: Tensor) -> Self:
        return replace(self, data=self.data * factor, weights=self.weights * factor)

    @cached_property
    def _filter(self) -> tuple[list[int], Tensor]:
        """Along an axis on which whole lines have one weight, the transform and its inverse cancel."""
        axes = [axis for axis in (2, 3) if (self.weights != self.weights.narrow(axis, 0, 1)).any()]
        return axes or [3], self.weights.square().to(self.maps.dtype)

    @cached_property
    def _conjugates(self) -> Tensor:
        return self.maps.conj().resolve_conj()

    def _combined(self, views: Tensor) -> Tensor:
        x = (self._conjugates * views[:, None]).sum(2)
        return x.real.to(x.dtype) if self.real else x


@dataclass(frozen=True, kw_only=True)
class AnyPhysics(LinearModel):
    """Any deepinv operator, by way of its whitened form. `data` is (B, M), and all B scans share the operator.

    Unless the model is `real`, the operator's two channels are the real and imaginary parts of one plane.
    """

    operator: WhitenedOperator

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operator.shape if self.real else (1, *self.operator.shape[1:])

    @property
    def measured(self) -> Tensor:
        return self.operator.weight[None] > 0

    def forward(self, x: Tensor) -> Tensor:
        return self.operator.forward(self._rows(x))

    def adjoint(self, v: Tensor) -> Tensor:
        return self._images(self.operator.adjoint(v))

    def normal(self, x: Tensor) -> Tensor:
        return self._images(self.operator.normal(self._rows(x)))

    def weighted(self, factor: Tensor) -> Self:
        return replace(self, data=self.data * factor, operator=self.operator.weighted(factor[0]))

    def _rows(self, x: Tensor) -> Tensor:
        return (x.real if self.real else torch.cat([x.real, x.imag], 1)).flatten(1)

    def _images(self, rows: Tensor) -> Tensor:
        x = rows.view(-1, *self.operator.shape)
        return x.to(x.dtype.to_complex()) if self.real else torch.complex(x[:, :1], x[:, 1:])


def per_scan(values: Tensor, like: Tensor) -> Tensor:
    """(B,), with axes added so that it broadcasts to `like` (B, …)."""
    return values.view(-1, *[1] * (like.ndim - 1))
