"""Photon counts: those that an image emits, and those that pass through it.

Their likelihood is not Gaussian. About any estimate of the mean counts it has a Gaussian expansion (Fisher scoring),
and an image at which the expansion is taken and solved is a stationary point under the Poisson likelihood itself.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError
from injflow.physics.noise.base import NoiseModel, is_deepinv

if TYPE_CHECKING:
    from torch import Tensor, nn

LEAST_PHOTONS = 0.5
"""Replaces a count of zero under a logarithm or as a variance. It is the posterior mean rate by Jeffreys's prior."""
_REACH = 1.5
"""How far √mean may lie from √count. The square root of a Poisson count has a standard deviation of ½."""
_MANY_PHOTONS = 100
"""A count of this many gives its own mean to 10%, so a reconstruction would hardly change its weight."""


class CountingNoise(NoiseModel):
    """Noise that follows the signal: a dataclass of arrays that broadcast to y, which a file stores by name."""

    kind: ClassVar[str]

    @abstractmethod
    def photons(self, y: np.ndarray) -> np.ndarray:
        """The counts that measurements stand for."""

    @abstractmethod
    def expansion(self, y: np.ndarray, clean: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """(z, σ), such that z ~ N(A x, σ²) has the likelihood's gradient and expected curvature at A x = `clean`.

        Without `clean`, the mean counts are taken from each entry's neighbours.
        """

    def std(self, y: np.ndarray) -> np.ndarray:
        return self.expansion(y)[1]

    def is_starved(self, y: np.ndarray) -> bool:
        """Whether some counts are so few that the expansion is worth taking again, about a reconstruction."""
        return bool(self.photons(y).min() < _MANY_PHOTONS)


@dataclass(frozen=True)
class PoissonNoise(CountingNoise):
    """y = step·Poisson(scale·A x / step) + N(0, level²): `step` is what one photon adds to y."""

    kind = "poisson"
    step: np.ndarray
    level: np.ndarray = field(default_factory=lambda: np.zeros(()))
    scale: np.ndarray = field(default_factory=lambda: np.ones(()))

    def __post_init__(self) -> None:
        _check_positive(step=self.step, scale=self.scale)

    @classmethod
    def from_deepinv(cls, model: nn.Module, y: Tensor) -> Self | None:
        if is_deepinv(model, "PoissonGaussianNoise"):
            return cls(_per_image(model.gain.clamp(min=model.min_gain), y), _per_image(model.sigma, y))
        if not is_deepinv(model, "PoissonNoise"):
            return None
        gain = _per_image(model.gain, y)
        return cls(gain) if model.normalize else cls(np.ones(()), scale=1 / gain)

    def photons(self, y: np.ndarray) -> np.ndarray:
        return y / self.step

    def expansion(self, y: np.ndarray, clean: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        mean = _mean_counts(self.photons(y), None if clean is None else self.photons(self.scale * clean))
        std = np.sqrt(self.step**2 * mean + self.level**2)
        return (y / self.scale).astype(np.float32), (std / self.scale).astype(np.float32)


@dataclass(frozen=True)
class TransmissionNoise(CountingNoise):
    """y = −ln(max(n, ½) / beam) / attenuation + N(0, level²), for the counts n ~ Poisson(beam·exp(−attenuation·A x)).

    `beam` is a ray's mean count with nothing in its way. `level` is the error that the counts do not explain.
    """

    kind = "transmission"
    beam: np.ndarray
    level: np.ndarray = field(default_factory=lambda: np.zeros(()))
    attenuation: np.ndarray = field(default_factory=lambda: np.ones(()))

    def __post_init__(self) -> None:
        _check_positive(beam=self.beam, attenuation=self.attenuation)

    @classmethod
    def from_deepinv(cls, model: nn.Module, y: Tensor) -> Self | None:
        if not is_deepinv(model, "LogPoissonNoise"):
            return None
        return cls(_per_image(model.N0, y), attenuation=_per_image(model.mu, y))

    def integrals(self, counts: np.ndarray) -> np.ndarray:
        """The y of these counts."""
        return (-np.log(np.maximum(counts, LEAST_PHOTONS) / self.beam) / self.attenuation).astype(np.float32)

    def photons(self, y: np.ndarray) -> np.ndarray:
        counts = self.beam * np.exp(-self.attenuation * y.astype(float))
        # The margin is for y's rounding.
        return np.where(counts > 1.001 * LEAST_PHOTONS, counts, 0)

    def expansion(self, y: np.ndarray, clean: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        counts = self.photons(y)
        mean = _mean_counts(counts, None if clean is None else self.photons(clean))
        target = self.integrals(mean) + (1 - counts / mean) / self.attenuation
        std = np.sqrt(1 / (mean * self.attenuation**2) + self.level**2)
        return target.astype(np.float32), std.astype(np.float32)


def neighbours_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the eight entries about each one, in the last two axes."""
    from scipy import ndimage

    ring = (1 - np.pad([[1.0]], 1)).reshape(*[1] * (values.ndim - 2), 3, 3) / 8
    return ndimage.correlate(values.astype(float), ring, mode="mirror")


def _mean_counts(counts: np.ndarray, estimate: np.ndarray | None) -> np.ndarray:
    """An estimate of the mean counts, kept to what each entry's own count allows.

    An entry is not its own estimate, since a weight that follows the noise biases the image.
    """
    counts = counts.clip(min=0)
    if estimate is None:
        estimate = neighbours_mean(counts) if counts.ndim > 3 else counts + LEAST_PHOTONS
    low = (np.sqrt(counts) - _REACH).clip(min=0) ** 2
    high = (np.sqrt(counts + 1) + _REACH) ** 2
    return estimate.clip(low, high).clip(min=LEAST_PHOTONS)


def _per_image(value: Tensor, y: Tensor) -> np.ndarray:
    """A parameter as an array that broadcasts to y. deepinv reads a vector as one value for each image."""
    if value.ndim == 1:
        value = value.reshape(-1, *[1] * (y.ndim - 1))
    return real(value.numpy(force=True), "the noise")


def _check_positive(**parts: np.ndarray) -> None:
    for name, part in parts.items():
        if not (np.asarray(part) > 0).all():
            raise InputError(f"the noise's {name} is {np.min(part):g}, but it must be positive.")
