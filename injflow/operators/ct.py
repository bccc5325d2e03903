"""Parallel-beam CT."""

import math
from typing import Self

import numpy as np
import torch
from deepinv.physics import LinearPhysics, Tomography

from injflow.errors import InputError, dimensions
from injflow.operators.base import Operator
from injflow.settings import SimulateSettings

DEFAULT_ANGLES = 8


class Ct(Operator):
    kind = "ct"
    dataset = "angles"
    flags = ("angles",)
    default_noise_std = 0.2

    def __init__(self, image_shape: tuple[int, ...], array: np.ndarray) -> None:
        if image_shape[1] != image_shape[2]:
            raise InputError(f"CT needs square images, not {dimensions(image_shape[1:])}. Pad them to a square.")
        if array.size == 0 or array.size != max(array.shape, default=1):
            raise InputError(f"/operator/angles is {dimensions(array.shape)}, but it must be a list of degrees.")
        super().__init__(image_shape, array.reshape(-1))

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        count = settings.angles or DEFAULT_ANGLES
        return cls(image_shape, np.linspace(0, 180, count, endpoint=False, dtype=np.float32))

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        channels, _, width = self.image_shape
        return (channels, math.ceil(math.sqrt(2) * width), len(self.array))

    def physics(self, device: torch.device) -> LinearPhysics:
        angles = torch.from_numpy(self.array).to(device)
        return Tomography(angles, self.image_shape[1], normalize=False, device=device)
