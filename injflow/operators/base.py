"""What a measurement file says about its operator.

deepinv's physics objects do not pickle and do not restore from their state, so files and tasks carry this
specification, and build the physics from it where it is needed.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from deepinv.physics import LinearPhysics

from injflow.settings import SimulateSettings


@dataclass(frozen=True)
class Operator:
    """One kind of operator on images of `image_shape`, defined by one array."""

    image_shape: tuple[int, ...]
    array: np.ndarray

    kind: ClassVar[str]
    dataset: ClassVar[str]
    """The array's name in the file's /operator group."""
    flags: ClassVar[tuple[str, ...]]
    """The simulation settings that belong to this kind."""
    default_noise_std: ClassVar[float]

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        """A new operator, for a simulation."""
        raise NotImplementedError

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        """The shape of one image's measurements."""
        raise NotImplementedError

    @property
    def image_count(self) -> int | None:
        """The number of images, if each has its own operator."""
        return None

    @property
    def measured(self) -> np.ndarray:
        """Which entries of y are measurements, as an array that broadcasts to y."""
        return np.ones((), dtype=bool)

    def physics(self, device: torch.device) -> LinearPhysics:
        raise NotImplementedError
