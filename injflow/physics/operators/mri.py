"""Cartesian MRI with one coil or many: part of the centred orthonormal Fourier transform of each coil's view."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np

from injflow.core.arrays import finite_complex
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import SimulateSettings
from injflow.physics.operators.forwarding import forwarded
from injflow.physics.operators.mask import Masked

if TYPE_CHECKING:
    import torch
    from deepinv.physics import LinearPhysics
else:
    __getattr__ = forwarded(__name__, "mri_physics", "MriPhysics", "OnRealImages", "for_channels")

DEFAULT_ACCELERATION = 4.0
"""For `simulate`, as in fastMRI's 4× task."""
CENTRE_SHARE = 1 / 3
"""Of the lines that are kept. At 4× that is 8% of all lines, as in fastMRI's masks."""
_CENTRAL_SQUARE = 24
"""The usual side of ESPIRiT's calibration region."""
_RING_RADIUS = 1.5
"""In half-sides of the image. It is above √2, so that no wire lies inside the image."""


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
    return priority.argsort(None).argsort().reshape(sides) < count


def ring_of_coils(count: int, sides: tuple[int, ...]) -> np.ndarray:
    """The fields of straight wires in a ring about the image, scaled so that their squares sum to 1 at each pixel."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in sides), indexing="ij")
    wires = _RING_RADIUS * np.exp(2j * np.pi * np.arange(count) / count)[:, None, None]
    fields = wires / (wires - (columns + 1j * rows))
    return fields / np.linalg.norm(fields, axis=0)


class Mri(Masked):
    """y_k = M F(S_k x), for the mask M in `array` and the sensitivity maps S_k in `coil_maps`.

    The maps are complex, (K, H, W) or (B, K, H, W). y is (B, 2, K, H, W), with the real and imaginary parts on axis 1.
    Without maps it is (B, 2, H, W). F is centred and orthonormal, so y has the image's units.

    `estimated_maps` is 1 where the maps were estimated from y itself, so that a method may estimate its own.
    `coil_mixing` (K, K) is the matrix that has been applied to the scanner's coils, to whiten their noise.
    `calibration` (K, h, w) or (B, K, h, w) is a centre of k-space that was measured for the maps alone, mixed as y is.
    `phase_reference` has such a shape too. It is the k-space of the weights on the scanner's coils that set the phase.
    `unmapped_coils` is K where the maps are yet to be estimated. Such an operator has no physics.
    """

    kind = "mri"
    optional_datasets = ("coil_maps", "coil_mixing", "calibration", "phase_reference")
    attributes = ("estimated_maps", "unmapped_coils")
    flags = ("accelerate", "coils", "mask_per_image")
    default_noise_std = 0.01

    def __init__(
        self,
        image_shape: tuple[int, ...],
        array: np.ndarray,
        coil_maps: np.ndarray | None = None,
        coil_mixing: np.ndarray | None = None,
        estimated_maps: float | None = None,
        calibration: np.ndarray | None = None,
        unmapped_coils: float | None = None,
        phase_reference: np.ndarray | None = None,
    ) -> None:
        if image_shape[0] > 2:
            raise InputError(f"MRI needs images of one channel, or two (real, imaginary), not {image_shape[0]}.")
        super().__init__(image_shape, array)
        self.coil_maps = None if coil_maps is None else checked_maps(coil_maps, self.image_shape[1:])
        self.estimated_maps = estimated_maps
        if unmapped_coils is not None and (coil_maps is not None or not estimated_maps or unmapped_coils < 1):
            raise InputError("unmapped_coils counts the coils of a scan with estimated_maps and no coil_maps.")
        self.unmapped_coils = None if unmapped_coils is None else int(unmapped_coils)
        coils = self.coils or 1
        self.coil_mixing = checked_mixing(coil_mixing, coils)
        self.calibration = checked_centre(calibration, "calibration", coils, self.image_shape[1:])
        self.phase_reference = checked_centre(phase_reference, "phase_reference", coils, self.image_shape[1:])

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        sides = image_shape[1:]
        columns = sampled_lines(sides[1], settings.accelerate or DEFAULT_ACCELERATION, rng)
        maps = ring_of_coils(settings.coils, sides) if settings.coils else None
        return cls(image_shape, np.broadcast_to(columns, sides), maps)

    @property
    def coils(self) -> int | None:
        """K, or None where y has no axis of coils."""
        return self.unmapped_coils if self.coil_maps is None else self.coil_maps.shape[-3]

    @property
    def has_estimated_maps(self) -> bool:
        return bool(self.estimated_maps and self.coils)

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return (2, *([self.coils] if self.coils else []), *self.image_shape[1:])

    @property
    def measured(self) -> np.ndarray:
        return super().measured[:, None] if self.coils else super().measured

    def physics(self, device: torch.device) -> LinearPhysics:
        if self.unmapped_coils:
            raise InputError("this scan has no coil maps yet, so it serves only a prior of any size. Import it again.")
        from injflow.physics.operators.mri_physics import MriPhysics

        return MriPhysics(self.array, self.coil_maps, self.image_shape).to(device)


def checked_maps(maps: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Coil maps (K, H, W) or (B, K, H, W) as complex64, or an `InputError`."""
    name = "/operator/coil_maps"
    if maps.ndim not in (3, 4) or maps.shape[-2:] != sides or maps.size == 0:
        size = dimensions(sides)
        raise InputError(f"{name} is {dimensions(maps.shape)}, but it must be K×{size} or B×K×{size}.")
    if maps.dtype.kind != "c":
        raise InputError(f"{name} holds values of type {maps.dtype}, but complex numbers are needed.")
    return finite_complex(maps, name)


def checked_mixing(mixing: np.ndarray | None, coils: int) -> np.ndarray | None:
    """A matrix on the coils, or an `InputError`."""
    if mixing is not None and (mixing.shape != (coils, coils) or not np.isfinite(mixing).all()):
        raise InputError(f"/operator/coil_mixing must be {coils}×{coils}, with finite values.")
    return mixing


def checked_centre(block: np.ndarray | None, name: str, coils: int, sides: tuple[int, ...]) -> np.ndarray | None:
    """A centre of k-space, (K, h, w) or (B, K, h, w), or an `InputError`."""
    if block is not None and not (
        block.ndim in (3, 4)
        and block.shape[-3] == coils
        and all(0 < n <= side for n, side in zip(block.shape[-2:], sides, strict=True))
        and np.isfinite(block).all()
    ):
        raise InputError(f"/operator/{name} must be {coils}×h×w, no larger than the image, with finite values.")
    return block


def unmixing(mixing: np.ndarray | None, coils: int) -> np.ndarray:
    """What undoes import's whitening, (K, K). A dead coil makes the mixing singular."""
    return np.linalg.pinv((np.eye(coils) if mixing is None else mixing).astype(complex), rcond=1e-5)
