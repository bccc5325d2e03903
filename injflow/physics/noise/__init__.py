"""Models of the noise. A new one is one file here and one entry in `NOISE_MODELS`."""

from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.core.errors import InputError
from injflow.physics.noise.base import NoiseModel
from injflow.physics.noise.gaussian import GaussianNoise

__all__ = ["NOISE_MODELS", "GaussianNoise", "NoiseModel", "noise_of"]

NOISE_MODELS: list[type[NoiseModel]] = [GaussianNoise]


def noise_of(physics: LinearPhysics, y: Tensor) -> NoiseModel:
    """The noise that a deepinv operator adds to its measurements y (B, …)."""
    for kind in NOISE_MODELS:
        if (noise := kind.from_deepinv(physics.noise_model, y)) is not None:
            return noise
    known = " or ".join(kind.__name__.removesuffix("Noise") for kind in NOISE_MODELS)
    raise InputError(
        f"the operator's noise is {type(physics.noise_model).__name__}, but only {known} noise can be modelled."
    )
