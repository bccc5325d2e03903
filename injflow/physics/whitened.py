"""An operator with its noise level, in the form in which inference and training see it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.batching import batch_size
from injflow.core.errors import InputError
from injflow.physics.adapters import flat

if TYPE_CHECKING:
    from deepinv.physics import LinearPhysics

MIN_NOISE = 3e-3
"""The least noise that the solver bears, as a share of what the operator makes of a white image of unit variance."""
_PROBES = 64
"""Random probes of diag(AᵀA). It only preconditions, so a rough estimate serves. A round number, with no recorded
tuning."""
_PROBES_AT_ONCE = 8
"""It bounds memory. A round number, not tuned."""
_ROUNDING = 1e-5
"""The relative error, about 100 times single precision's, within which AᵀA counts as a convolution."""
_SHARE_LEFT_OUT = 0.15
"""Of the measurements, for the fallback's cross-validation. A round number, with no recorded tuning."""


def normal_numbers(seed: int, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Standard normal numbers that are the same on every device."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), device="cpu").to(like)


class WhitenedOperator:
    """The forward operator in the form data = A x + N(0, I), for standardised and flattened images x (K, d).

    For the scanner's operator A₀ and noise level σ, A = diag(1/σ) A₀ diag(scale) and data = (y − A₀ offset)/σ, as real
    rows (K, M). Entries that were not measured have zero weight, and `count` is the number of the others. So nothing
    else depends on units, noise or masks. In the formulas of inference and training, A is this operator.
    """

    def __init__(self, physics: LinearPhysics, noise_std: Tensor, offset: Tensor, scale: Tensor) -> None:
        """`noise_std` broadcasts to one image's measurements, with their batch axis of 1.

        The image in its own units is `offset` + `scale`·x. `offset` has the image's full shape.
        """
        self.physics, self.shape, self.scale = physics, tuple(offset.shape), scale
        self.pixels, self._flipped = offset.numel(), False
        self.batch_size = max(batch_size(self.shape, offset.device), getattr(physics, "least_batch", 1))
        self._blank = physics.A(offset[None].contiguous())
        response = self.respond(self.random("operator", 8, self.pixels)).double().square().mean(0)
        measured = response > 0
        self.count = int(measured.sum())
        if self.count == 0:
            raise InputError("the operator measures nothing: it maps every image to zero.")
        self.white_response = (response.sum() / self.count).sqrt().to(offset.dtype)
        noise_std = noise_std.expand(self._blank.shape)
        noise_std = flat(torch.complex(noise_std, noise_std) if self._blank.is_complex() else noise_std)[0]
        self.weight = torch.where(measured, 1 / noise_std.maximum(MIN_NOISE * self.white_response), 0)
        self.signal_to_noise = (response * self.weight.double().square()).sum().to(offset.dtype) / self.count
        """The mean variance of a measurement, were x white noise of unit variance."""

    def with_noise(self, factor: float) -> WhitenedOperator:
        """The same operator, with `factor` times the noise."""
        other, spectrum = copy.copy(self), self.spectrum
        other.weight, other.signal_to_noise = self.weight / factor, self.signal_to_noise / factor**2
        other.spectrum = None if spectrum is None else spectrum / factor**2
        other.normal_diagonal = self.normal_diagonal / factor**2
        return other._forgetting("_weighted_normal", "mirrored", "thinned")

    @cached_property
    def mirrored(self) -> WhitenedOperator:
        """The operator that takes the same data from each image's left-right mirror image."""
        other = copy.copy(self)
        other._flipped = not self._flipped
        return other._forgetting("spectrum", "normal_diagonal", "thinned")

    @cached_property
    def thinned(self) -> WhitenedOperator:
        """The same operator, with no weight on a fixed random share of its measurements."""
        return self.weighted(self.random("thinned", len(self.weight)) > NormalDist().inv_cdf(_SHARE_LEFT_OUT))

    def weighted(self, factor: Tensor) -> WhitenedOperator:
        """The same operator, with each measurement's weight multiplied by `factor`, which broadcasts to (M,)."""
        other = copy.copy(self)
        other.weight = self.weight * factor
        return other._forgetting("spectrum", "normal_diagonal", "_weighted_normal", "mirrored", "thinned")

    def flip(self, images: Tensor) -> Tensor:
        """Left to right, for rows (K, d)."""
        return images.reshape(-1, *self.shape).flip(-1).flatten(1)

    def random(self, purpose: str, *shape: int) -> Tensor:
        """Standard normal numbers that depend on the purpose alone."""
        return normal_numbers(derived_seed(purpose), shape, self.scale)

    def data(self, y: Tensor) -> Tensor:
        """(y − A₀ offset)/σ, from measurements as the scanner's operator gives them to rows (B, M)."""
        return flat(y - self._blank) * self.weight

    def respond(self, images: Tensor) -> Tensor:
        """A₀(scale·x), from (K, d) to (K, M): the measurements before they are divided by σ."""
        return flat(self.physics.A(self._for_physics(images)))

    def forward(self, images: Tensor) -> Tensor:
        """A x, from (K, d) to (K, M)."""
        return self.respond(images) * self.weight

    def simulate(self, images: Tensor, seed: int) -> Tensor:
        """A x + N(0, I) on the measured entries, from (K, d) to (K, M)."""
        clean = self.forward(images)
        return clean + normal_numbers(seed, clean.shape, clean) * (self.weight > 0)

    def adjoint(self, measurements: Tensor) -> Tensor:
        """Aᵀ v, from (K, M) to (K, d).

        Unless the operator vouches for its own adjoint, it comes from autograd: some of deepinv's are inexact.
        """
        if getattr(self.physics, "exact_adjoint", False) and not self._blank.is_complex():
            weighted = (measurements * self.weight).view(-1, *self._blank.shape[1:])
            return self._for_physics(self.physics.A_adjoint(weighted)).flatten(1)
        with torch.enable_grad():
            images = measurements.new_zeros(len(measurements), self.pixels).requires_grad_()
            return torch.autograd.grad(self.forward(images), images, measurements)[0]

    def normal(self, images: Tensor) -> Tensor:
        """The normal operator AᵀA x, from (K, d) to (K, d)."""
        return self._normal(images) if self.spectrum is None else self.filtered(images, self.spectrum)

    def normal_noise(self, seed: int, count: int) -> Tensor:
        """Draws of Aᵀe for standard normal e."""
        if self.spectrum is None:
            return self.adjoint(normal_numbers(seed, (count, len(self.weight)), self.scale))
        return self.filtered(normal_numbers(seed, (count, self.pixels), self.scale), self.spectrum.sqrt())

    def filtered(self, images: Tensor, spectrum: Tensor) -> Tensor:
        """The circular convolution of rows (K, d) whose eigenvalues are `spectrum`."""
        transformed = torch.fft.rfft2(images.reshape(-1, *self.shape))
        torch.view_as_real(transformed).mul_(spectrum)
        return torch.fft.irfft2(transformed, self.shape[1:]).flatten(1)

    @cached_property
    def spectrum(self) -> Tensor | None:
        """The eigenvalues of AᵀA where it is a circular convolution, as for one MRI coil. It is then far cheaper.

        Each is given twice along the last axis, for a real and an imaginary part.
        """
        impulse = self.scale.new_zeros(1, *self.shape)
        impulse[..., 0, 0] = 1
        values = torch.fft.rfft2(self._normal(impulse.flatten(1)).view(self.shape)).real
        values = torch.where(values > _ROUNDING / 10 * values.max(), values, 0)
        spectrum, probe = torch.stack([values, values], -1), self.random("spectrum", 1, self.pixels)
        expected = self._normal(probe)
        return spectrum if (self.filtered(probe, spectrum) - expected).norm() < _ROUNDING * expected.norm() else None

    @cached_property
    def normal_diagonal(self) -> Tensor:
        """diag(AᵀA): exact for a convolution or a mask, and otherwise an estimate that is never negative."""
        if self.spectrum is not None:
            kernel = torch.fft.irfft2(torch.complex(self.spectrum[..., 0], 0 * self.spectrum[..., 0]), self.shape[1:])
            return kernel[:, :1, :1].expand(self.shape).flatten()
        batches = range(_PROBES // _PROBES_AT_ONCE)
        probes = (self.random(f"diagonal {number}", _PROBES_AT_ONCE, len(self.weight)).sign() for number in batches)
        return torch.stack([self.adjoint(probe).square().mean(0) for probe in probes]).mean(0)

    @cached_property
    def _weighted_normal(self) -> Callable[[Tensor], Tensor] | None:
        """The operator's own shortcut, if it has one."""
        shortcut = getattr(self.physics, "weighted_normal", None)
        if shortcut is None:
            return None
        # In very large or small units, the weights' squares would lie beyond single precision.
        unit = self.weight.max()
        normal = shortcut((self.weight / unit).square().view(self._blank.shape))
        return lambda images: normal(images * unit) * unit

    def _for_physics(self, images: Tensor) -> Tensor:
        """In the operator's own shape, units and orientation. This map is its own adjoint."""
        return (self.flip(images) if self._flipped else images).reshape(-1, *self.shape) * self.scale

    def _forgetting(self, *cached: str) -> WhitenedOperator:
        for name in cached:
            vars(self).pop(name, None)
        return self

    def _normal(self, images: Tensor) -> Tensor:
        if self._weighted_normal is not None:
            return self._for_physics(self._weighted_normal(self._for_physics(images))).flatten(1)
        if getattr(self.physics, "exact_adjoint", False):
            return self.adjoint(self.forward(images))
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            measurements = self.forward(images)
            return torch.autograd.grad(measurements, images, measurements.detach())[0]
