"""MRI on any two-dimensional trajectory, such as radial spokes or spiral arms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import SimulateSettings
from injflow.physics.operators.base import Operator
from injflow.physics.operators.mri import (
    DEFAULT_ACCELERATION,
    checked_centre,
    checked_maps,
    checked_mixing,
    ring_of_coils,
)
from injflow.physics.operators.nufft import in_band

if TYPE_CHECKING:
    import torch
    from deepinv.physics import LinearPhysics

MAX_SIDE = 1024
MAX_SAMPLES = 2**26
"""For one image, over all coils: 0.5 GB."""
_DEFAULT_ARMS = 8


def check_size(coils: int, samples: int, sides: tuple[int, ...]) -> None:
    """Refuse, before anything is read, one image's scan that is above the limits."""
    if max(sides) > MAX_SIDE or coils * samples > MAX_SAMPLES:
        raise InputError(
            f"an image would be {dimensions(sides)}, from {coils * samples:,} samples, above the limit of {MAX_SIDE:,} "
            f"pixels a side and {MAX_SAMPLES:,} samples for non-Cartesian MRI.\nGive a smaller --size, or fewer coils."
        )


def radial(spokes: int, sides: tuple[int, ...]) -> np.ndarray:
    """(spokes, samples, 2): evenly turned lines through the centre, each sampled twice a cycle."""
    radii = (np.arange(2 * max(sides)) + 0.5) / (2 * max(sides)) - 0.5
    return _in_cycles(radii * np.exp(1j * np.pi * np.arange(spokes) / spokes)[:, None], sides)


def spiral(arms: int, sides: tuple[int, ...], acceleration: float) -> np.ndarray:
    """(arms, samples, 2): arms of r ∝ θ², so that the centre is fully sampled, at about two samples a cycle.

    Together they wind `acceleration` times less often than a fully sampled spiral.
    """
    turns = max(sides) / 2 / arms / acceleration
    angles = np.linspace(0, 1, 4096)
    curve = angles**2 / 2 * np.exp(2j * np.pi * turns * angles)
    length = np.cumsum(np.abs(np.diff(curve, prepend=0))) * max(sides)
    angles = np.interp(np.arange(0, length[-1], 0.5), length, angles)
    return _in_cycles(angles**2 / 2 * np.exp(2j * np.pi * (turns * angles + np.arange(arms)[:, None] / arms)), sides)


def _in_cycles(points: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    return np.stack([points.real, points.imag], -1) * sides


class NonCartesian(Operator):
    """y_k = F(S_k x), at the points in `array`: (shots, samples, 2), or (B, shots, samples, 2).

    A point is in cycles per field of view, along rows and then columns. y is (B, 2, K, shots, samples), and is zero at
    any point beyond the image's own band. The optional parts are as for `Mri`. Estimated maps have a `phase_reference`.
    """

    kind = "non_cartesian"
    dataset = "trajectory"
    optional_datasets = ("coil_maps", "coil_mixing", "phase_reference")
    stacked_ndim: ClassVar[Mapping[str, int]] = {"trajectory": 4, "coil_maps": 4, "phase_reference": 4}
    flags = ("pattern", "shots", "accelerate", "coils")
    default_noise_std = 0.01

    def __init__(
        self,
        image_shape: tuple[int, ...],
        array: np.ndarray,
        coil_maps: np.ndarray | None = None,
        coil_mixing: np.ndarray | None = None,
        phase_reference: np.ndarray | None = None,
    ) -> None:
        if image_shape[0] > 2:
            raise InputError(f"MRI needs images of one channel, or two (real, imaginary), not {image_shape[0]}.")
        if array.ndim not in (3, 4) or array.shape[-1] != 2 or array.size == 0:
            raise InputError(f"/operator/trajectory is {dimensions(array.shape)}, but it must be shots×samples×2.")
        super().__init__(image_shape, real(array, "/operator/trajectory"))
        self.coil_maps = None if coil_maps is None else checked_maps(coil_maps, self.image_shape[1:])
        check_size(coils := self.measurement_shape[1], math.prod(array.shape[-3:-1]), self.image_shape[1:])
        self.coil_mixing = checked_mixing(coil_mixing, coils)
        self.phase_reference = checked_centre(phase_reference, "phase_reference", coils, self.image_shape[1:])

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        """Radial spokes, of which π/2 times the side would sample fully, or spiral arms."""
        sides, acceleration = image_shape[1:], settings.accelerate or DEFAULT_ACCELERATION
        if settings.pattern != "spiral" and settings.shots and settings.accelerate:
            raise InputError("--shots and --accelerate both set the number of spokes. Give one of them.")
        spokes = settings.shots or math.ceil(np.pi / 2 * max(sides) / acceleration)
        check_size(settings.coils or 1, 2 * max(sides) * spokes, sides)
        if settings.pattern == "spiral":
            points = spiral(settings.shots or _DEFAULT_ARMS, sides, acceleration)
        else:
            points = radial(spokes, sides)
        return cls(image_shape, points, ring_of_coils(settings.coils, sides) if settings.coils else None)

    @property
    def has_estimated_maps(self) -> bool:
        return self.coil_maps is not None and self.phase_reference is not None

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return (2, 1 if self.coil_maps is None else self.coil_maps.shape[-3], *self.array.shape[-3:-1])

    @property
    def measured(self) -> np.ndarray:
        return in_band(self.array, self.image_shape[1:]).reshape(-1, 1, 1, *self.array.shape[-3:-1])

    def physics(self, device: torch.device) -> LinearPhysics:
        from injflow.physics.operators.nufft_physics import NufftPhysics

        maps = np.ones((1, *self.image_shape[1:])) if self.coil_maps is None else self.coil_maps
        return NufftPhysics(self.array, maps, self.image_shape).to(device)
