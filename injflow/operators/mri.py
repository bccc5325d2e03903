"""Single-coil Cartesian MRI: part of the centred orthonormal Fourier transform."""

from typing import Any, Self

import numpy as np
import torch
from deepinv.physics import MRI, LinearPhysics
from deepinv.utils.mixins import MRIMixin
from torch import Tensor

from injflow.errors import InputError
from injflow.operators.mask import Masked
from injflow.settings import SimulateSettings

DEFAULT_ACCELERATION = 4.0
CENTRE_SHARE = 1 / 3


class OnRealImages(LinearPhysics):
    """An operator on (real, imaginary) channels, applied to images that have no imaginary part."""

    def __init__(self, physics: LinearPhysics) -> None:
        super().__init__(noise_model=physics.noise_model)
        self.physics = physics

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return self.physics.A(torch.cat([x, torch.zeros_like(x)], 1))

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        return self.physics.A_adjoint(y)[:, :1]

    def A_dagger(self, y: Tensor, **kwargs: Any) -> Tensor:
        """The real part of the zero-filled image."""
        return self.A_adjoint(y)


def for_channels(physics: LinearPhysics, channels: int) -> LinearPhysics:
    """deepinv's MRI operators take two channels. Let them take real images too."""
    return OnRealImages(physics) if isinstance(physics, MRIMixin) and channels == 1 else physics


class Mri(Masked):
    kind = "mri"
    flags = ("accelerate",)
    default_noise_std = 0.01

    def __init__(self, image_shape: tuple[int, ...], array: np.ndarray) -> None:
        if image_shape[0] > 2:
            raise InputError(f"MRI needs images of one channel, or two (real, imaginary), not {image_shape[0]}.")
        super().__init__(image_shape, array)

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        """Whole columns: a third of them at the centre of k-space, and the rest at random."""
        _, height, width = image_shape
        count = max(1, round(width / (settings.accelerate or DEFAULT_ACCELERATION)))
        central = max(1, round(count * CENTRE_SHARE))
        priority = rng.random(width)
        first = width // 2 - central // 2
        priority[first : first + central] = -1
        mask = np.zeros((height, width))
        mask[:, priority.argsort()[:count]] = 1
        return cls(image_shape, mask)

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return (2, *self.image_shape[1:])

    def physics(self, device: torch.device) -> LinearPhysics:
        return for_channels(MRI(mask=self.mask(device), device=device), self.image_shape[0])
