"""Inpainting: some pixels are measured and the rest are missing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from injflow.core.errors import InputError, dimensions
from injflow.core.settings import SimulateSettings
from injflow.physics.operators.base import Operator
from injflow.physics.operators.forwarding import forwarded

if TYPE_CHECKING:
    import torch
    from deepinv.physics import LinearPhysics
else:
    __getattr__ = forwarded(__name__, "mask_physics", "MaskPhysics")


class Masked(Operator):
    """An operator defined by a binary mask: (H, W), or (B, H, W) with one for each image."""

    dataset = "mask"
    stacked_ndim: ClassVar[Mapping[str, int]] = {"mask": 3, "coil_maps": 4, "calibration": 4, "phase_reference": 4}

    def __init__(self, image_shape: tuple[int, ...], array: np.ndarray) -> None:
        if array.ndim not in (2, 3) or array.shape[-2:] != image_shape[1:]:
            size = dimensions(image_shape[1:])
            raise InputError(f"/operator/mask is {dimensions(array.shape)}, but it must be {size} or B×{size}.")
        # A mask that was once a picture holds 0 and 255.
        if not any(((array == 0) | (array == on)).all() for on in (1, 255)):
            raise InputError("/operator/mask holds values other than 0 and 1.")
        super().__init__(image_shape, (array != 0).astype(np.uint8))

    @property
    def measured(self) -> np.ndarray:
        return self.array.reshape(-1, 1, *self.image_shape[1:]) != 0


class Mask(Masked):
    """y = mask ⊙ x, with the image's shape and units. It is zero where nothing was measured."""

    kind = "mask"
    flags = ("fraction", "hole", "mask_per_image", "photons")
    default_noise_std = 0.02

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        """A random `fraction` of the pixels, a central square `hole`, or both. By default, a hole of half the side."""
        _, height, width = image_shape
        mask = rng.random((height, width)) < (settings.fraction or 1)
        hole = settings.hole or (0 if settings.fraction else min(height, width) // 2)
        if hole > min(height, width):
            raise InputError(f"a hole of {hole} pixels does not fit {height}×{width} images.")
        top, left = (height - hole) // 2, (width - hole) // 2
        mask[top : top + hole, left : left + hole] = False
        return cls(image_shape, mask)

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return self.image_shape

    def physics(self, device: torch.device) -> LinearPhysics:
        import torch

        from injflow.physics.operators.mask_physics import MaskPhysics

        mask = torch.from_numpy(self.measured).to(device, torch.float32)
        return MaskPhysics(self.image_shape, mask=mask, device=device)
