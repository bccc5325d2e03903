"""One image's measurements, in the form in which inference sees them."""

from functools import cached_property

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.arrays import derived_seed
from injflow.errors import InputError
from injflow.inference.physics import flat

MIN_NOISE = 3e-3
"""The least noise that the solver bears, as a share of what the operator makes of a white image of unit variance."""
_PROBES = 64


class Scan:
    """The model `data` = `measure(x)` + N(0, I), for a standardised and flattened image x.

    Units, the noise level and the entries that were not measured are all folded in here, so nothing else in
    inference depends on them.
    """

    def __init__(
        self, y: Tensor, noise_std: Tensor, physics: LinearPhysics, offset: Tensor, scale: Tensor, seed: int
    ) -> None:
        """`y` is one image's measurements with a batch axis of 1, and `noise_std` has its shape.

        The image in its own units is `offset` + `scale`·x. `offset` has the image's full shape.
        """
        self.physics, self._shape, self._scale = physics, offset.shape, scale
        self._seed = derived_seed(str(seed), y.detach().cpu().numpy())
        self.pixels = offset.numel()
        response = self.respond(self.random("operator", 8, self.pixels)).square().mean(0)
        measured = response > 0
        self.count = int(measured.sum())
        if self.count == 0:
            raise InputError("the operator measures nothing: it maps every image to zero.")
        floor = MIN_NOISE * (response.sum() / self.count).sqrt()
        noise_std = flat(torch.complex(noise_std, noise_std) if y.is_complex() else noise_std)[0]
        self.weight = torch.where(measured, 1 / noise_std.maximum(floor), 0)
        self.data = (flat(y)[0] - flat(physics.A(offset[None].contiguous()))[0]) * self.weight
        self.sensitivity = (response * self.weight.square()).sum() / self.count
        """The mean variance of a measurement, were x white noise of unit variance."""

    def seed(self, purpose: str) -> int:
        return derived_seed(str(self._seed), purpose)

    def random(self, purpose: str, *shape: int) -> Tensor:
        """Standard normal numbers that depend on the seed, these measurements and the purpose, and on no device."""
        generator = torch.Generator().manual_seed(self.seed(purpose))
        return torch.randn(shape, generator=generator, device="cpu").to(self._scale)

    def measure(self, images: Tensor) -> Tensor:
        """A x, from (K, d) to (K, M)."""
        return self.respond(images) * self.weight

    def adjoint(self, measurements: Tensor) -> Tensor:
        """Aᵀ v. It comes from autograd, since some of deepinv's own adjoints are inexact."""
        with torch.enable_grad():
            images = measurements.new_zeros(len(measurements), self.pixels).requires_grad_()
            return torch.autograd.grad(self.measure(images), images, measurements)[0]

    def normal(self, images: Tensor) -> Tensor:
        """AᵀA x."""
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            measurements = self.measure(images)
            return torch.autograd.grad(measurements, images, measurements.detach())[0]

    @cached_property
    def normal_diagonal(self) -> Tensor:
        """An estimate of diag(AᵀA) that is never negative, and exact for a mask."""
        return self.adjoint(self.random("diagonal", _PROBES, len(self.data)).sign()).square().mean(0)

    def misfit(self, images: Tensor) -> Tensor:
        """The root mean square of (y − A x)/σ, over the measurements and the K images."""
        return ((self.measure(images) - self.data).square().sum(1).mean() / self.count).sqrt()

    def respond(self, images: Tensor) -> Tensor:
        """The measurements before they are weighted. Scans of one operator share them."""
        return flat(self.physics.A(images.reshape(-1, *self._shape) * self._scale))
