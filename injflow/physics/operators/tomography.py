"""CT as a deepinv operator."""

import math
from typing import Any

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.physics.operators.back_projection import filtered_back_projection, ramp_filtered
from injflow.physics.operators.ct_geometry import Geometry
from injflow.physics.operators.projector import projector

_FINE_PITCH = 0.75
"""Detectors that are closer than this, in pixels at the axis, are interpolated from rays one pixel apart."""


class CtPhysics(LinearPhysics):
    """In the default geometry, deepinv's `Tomography(angles, side, normalize=False)`, but many times faster."""

    exact_adjoint = True
    least_batch = 8
    """Reading the weights costs more than using them, so a solve takes at least this many images at once."""
    interpolation: Tensor | None
    support: Tensor | None

    def __init__(self, geometry: Geometry, channels: int) -> None:
        side, crossings, interpolation = geometry.side, geometry.crossings, None
        super().__init__(img_size=(channels, side, side))
        self.geometry = geometry
        if geometry.pitch < _FINE_PITCH:
            # On the lattice of the pixels' centres, so that an upright view loses nothing.
            first = math.floor(crossings[0] + geometry.axis_position) - 1 - geometry.axis_position
            coarse = np.arange(first, crossings[-1] + 2)
            crossings, interpolation = coarse, torch.from_numpy(_cubic(crossings[:, None] - coarse)).float()
        self.register_buffer("interpolation", interpolation)
        self.projector = projector(geometry, crossings)
        # In single precision, as deepinv decides for the pixels on the circle itself.
        squares = (2 * torch.arange(side, dtype=torch.float32) / max(1, side - 1) - 1).square()
        self.register_buffer("support", (squares + squares[:, None] <= 1).float() if geometry.circle else None)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        views = self.projector(self._inside(x).reshape(-1, self.geometry.side**2))
        views = views.reshape(*x.shape[:2], len(self.geometry.degrees), -1).mT
        return views.contiguous() if self.interpolation is None else self.interpolation @ views

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        views = y.mT if self.interpolation is None else y.mT @ self.interpolation
        images = self.projector.transposed(views.flatten(0, 1).flatten(1))
        return self._inside(images.reshape(*y.shape[:2], self.geometry.side, -1)).contiguous()

    def _inside(self, x: Tensor) -> Tensor:
        return x if self.support is None else x * self.support

    def A_dagger(self, y: Tensor, **kwargs: Any) -> Tensor:
        return self.fbp(y)

    def fbp(self, y: Tensor, **kwargs: Any) -> Tensor:
        """Filtered back-projection. Each view has the same weight, as suits a half turn, or a fan's whole turn."""
        geometry = self.geometry
        if geometry.source_distance == math.inf and geometry.pitch <= 1:
            return self.A_adjoint(ramp_filtered(y, geometry))
        return filtered_back_projection(y, geometry)


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Keys's cubic convolution kernel."""
    t = np.abs(distance)
    return np.where(t <= 1, (1.5 * t - 2.5) * t**2 + 1, np.where(t < 2, ((2.5 - 0.5 * t) * t - 4) * t + 2, 0))
