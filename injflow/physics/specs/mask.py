"""Inpainting: some pixels are measured and the rest are missing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from injflow.core.errors import InputError, dimensions
from injflow.core.settings import SimulateSettings
from injflow.physics.specs.base import OperatorSpec

if TYPE_CHECKING:
    from torch import Tensor

    from injflow.physics.operators.base import LinearOperator


def checked_mask(array: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """A binary mask (H, W), or (B, H, W) with one for each image."""
    if array.ndim not in (2, 3) or array.shape[-2:] != sides:
        size = dimensions(sides)
        raise InputError(f"/operator/mask is {dimensions(array.shape)}, but it must be {size} or B×{size}.")
    # A mask that was once a picture holds 0 and 255.
    if not any(((array == 0) | (array == on)).all() for on in (1, 255)):
        raise InputError("/operator/mask holds values other than 0 and 1.")
    return (array != 0).astype(np.uint8)


class Mask(OperatorSpec):
    """y = mask ⊙ x, with the image's shape and units. It is zero where nothing was measured."""

    kind = "mask"
    dataset = "mask"
    stacked_ndim: ClassVar[Mapping[str, int]] = {"mask": 3}
    flags = ("fraction", "hole", "mask_per_image", "photons")
    default_noise_std = 0.02

    def checked(self, array: np.ndarray) -> np.ndarray:
        return checked_mask(array, self.image_shape[1:])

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

    @property
    def measured(self) -> np.ndarray:
        return self.array.reshape(-1, 1, *self.image_shape[1:]) != 0

    def build(self, like: Tensor) -> LinearOperator:
        from injflow.physics.operators.base import Identity

        return Identity().weighted(like.new_tensor(self.measured))
