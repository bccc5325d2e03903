"""Additive Gaussian noise, independent between entries."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from injflow.core.arrays import real
from injflow.physics.noise.base import NoiseModel, is_deepinv

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class GaussianNoise(NoiseModel):
    """e ~ N(0, diag level²). `level` is one number, or any array that broadcasts to y."""

    level: np.ndarray

    @classmethod
    def from_deepinv(cls, model: nn.Module, y: Tensor) -> Self | None:
        if is_deepinv(model, "ZeroNoise"):
            return cls(np.zeros((), dtype=np.float32))
        if not is_deepinv(model, "GaussianNoise"):
            return None
        # deepinv reads a vector as one level for each image, and shares a complex entry's variance between its parts.
        sigma = model.sigma.reshape(-1, *[1] * (y.ndim - 1)) if model.sigma.ndim == 1 else model.sigma
        return cls(real((sigma / 2**0.5 if y.is_complex() else sigma).detach().cpu().numpy(), "noise_std"))

    def std(self, y: np.ndarray) -> np.ndarray:
        return self.level
