"""Cartesian MRI with one coil or many: part of the centred orthonormal Fourier transform of each coil's image."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from injflow.core.settings import SimulateSettings
from injflow.physics.specs.coils import WithCoils, ring_of_coils
from injflow.physics.specs.mask import checked_mask

if TYPE_CHECKING:
    from torch import Tensor

    from injflow.physics.operators.base import LinearOperator

DEFAULT_ACCELERATION = 4.0
"""For `simulate`, as in fastMRI's 4× task."""
CENTRE_SHARE = 1 / 3
"""Of the lines that are kept. At 4× that is 8% of all lines, as in fastMRI's masks."""
_CENTRAL_SQUARE = 24
"""The usual side of ESPIRiT's calibration region."""


def sampled_lines(total: int, acceleration: float, rng: np.random.Generator) -> np.ndarray:
    """Which lines of k-space to keep: a third of them at the centre, and the rest at random."""
    count = max(1, round(total / acceleration))
    central = max(1, round(count * CENTRE_SHARE))
    priority = rng.random(total)
    first = total // 2 - central // 2
    priority[first : first + central] = -1
    return np.isin(np.arange(total), priority.argsort()[:count])


def sampled_points(sides: tuple[int, ...], acceleration: float, rng: np.random.Generator) -> np.ndarray:
    """Which readouts of a volume to keep: a central square of up to a third of them, and fewer towards the edge."""
    count = max(1, round(sides[0] * sides[1] / acceleration))
    rows, columns = (np.arange(side) - side // 2 for side in sides)
    priority = rng.random(sides) * (0.1 + np.hypot(rows[:, None] / sides[0], columns / sides[1])) ** 2
    half = max(1, min(_CENTRAL_SQUARE, int(np.sqrt(count * CENTRE_SHARE))) // 2)
    priority[np.outer(*((-half <= offsets) & (offsets < half) for offsets in (rows, columns)))] = -1
    ranks = priority.argsort(None).argsort().reshape(sides)
    return ranks < count


class Mri(WithCoils):
    """y_k = M F(S_k x), for the mask M in `array`. F is centred and orthonormal, so y has the image's units.

    y is (B, 2, K, H, W), or (B, 2, H, W) without maps. `shots` numbers each sample's shot from 0, in the order of
    acquisition. It is (H, W) or (B, H, W), and may have a length of 1 along the readout.
    """

    kind = "mri"
    dataset = "mask"
    optional_datasets = (*WithCoils.optional_datasets, "shots")
    stacked_ndim: ClassVar[Mapping[str, int]] = {"mask": 3, "shots": 3, **WithCoils.stacked_ndim}
    flags = ("accelerate", "coils", "mask_per_image")

    def __init__(self, *parts: Any, shots: np.ndarray | None = None, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.shots = shots

    def checked(self, array: np.ndarray) -> np.ndarray:
        return checked_mask(array, self.image_shape[1:])

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        sides = image_shape[1:]
        columns = sampled_lines(sides[1], settings.accelerate or DEFAULT_ACCELERATION, rng)
        maps = ring_of_coils(settings.coils, sides) if settings.coils else None
        return cls(image_shape, np.broadcast_to(columns, sides), maps)

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return (2, *([self.coils] if self.coils else []), *self.image_shape[1:])

    @property
    def measured(self) -> np.ndarray:
        return self.array.reshape(-1, *[1] * (len(self.measurement_shape) - 2), *self.image_shape[1:]) != 0

    def sampling(self, like: Tensor) -> LinearOperator:
        from injflow.physics.operators.fourier import Fourier

        return Fourier.of(self.array.reshape(-1, *self.image_shape[1:]), like)


class DisplacedMri(Mri):
    """Cartesian MRI whose samples lie at `points` (H, W, 2), in cycles per field of view, as after the object turns.

    Only a correction makes one, so no file holds it.
    """

    optional_datasets = (*Mri.optional_datasets, "points")

    def __init__(self, *parts: Any, points: np.ndarray, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.points = points

    def sampling(self, like: Tensor) -> LinearOperator:
        from injflow.physics.operators.nufft import DisplacedGrid

        sides = self.image_shape[1:]
        return DisplacedGrid(like.new_tensor(self.points[None]), like.new_tensor(self.array).view(1, 1, *sides), sides)
