"""Models of the noise. A new one is one file here and one entry in `NOISE_MODELS`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from injflow.core.errors import InputError
from injflow.physics.noise.base import NoiseModel
from injflow.physics.noise.counts import CountingNoise, PoissonNoise, TransmissionNoise
from injflow.physics.noise.gaussian import GaussianNoise

if TYPE_CHECKING:
    from deepinv.physics import LinearPhysics
    from torch import Tensor

__all__ = [
    "NOISE_MODELS",
    "CountingNoise",
    "GaussianNoise",
    "NoiseModel",
    "PoissonNoise",
    "TransmissionNoise",
    "noise_of",
]

NOISE_MODELS: list[type[NoiseModel]] = [GaussianNoise, PoissonNoise, TransmissionNoise]


def noise_of(physics: LinearPhysics, y: Tensor) -> NoiseModel:
    """The noise that a deepinv operator adds to its measurements y (B, …)."""
    for kind in NOISE_MODELS:
        if (noise := kind.from_deepinv(physics.noise_model, y)) is not None:
            return noise
    name = type(physics.noise_model).__name__
    raise InputError(f"the operator's noise is {name}, but only Gaussian and Poisson noise can be modelled.")
