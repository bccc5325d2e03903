"""CT as a deepinv operator, and its filtered back-projection."""

import math
from typing import Any

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from deepinv.physics.functional import RampFilter
from torch import Tensor, nn

from injflow.physics.operators.ct_geometry import Geometry, default_axis, diagonal
from injflow.physics.operators.projector import projector
from injflow.physics.operators.ray_weights import Rays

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
        margin = math.ceil(math.sqrt(2) * abs(geometry.axis_position - default_axis(side)))
        steps = side if geometry.circle else diagonal(side) + 2 * margin
        self.projector = projector(Rays(*geometry.rays(crossings), steps, side, geometry.axis_position))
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
            return self.A_adjoint(_filtered(y, geometry))
        return filtered_back_projection(y, geometry)


def filtered_back_projection(y: Tensor, geometry: Geometry) -> Tensor:
    """Images (B, C, H, H) from line integrals (B, C, detectors, angles), with no projector to build."""
    return _back_project(_filtered(y, geometry), geometry) / geometry.pitch


def _filtered(y: Tensor, geometry: Geometry) -> Tensor:
    slant = torch.from_numpy(np.hypot(1, geometry.crossings / geometry.source_distance)).to(y)
    return RampFilter(dtype=y.dtype)(y / slant[:, None]) * (math.pi / 2 / len(geometry.degrees))


def _back_project(filtered: Tensor, geometry: Geometry) -> Tensor:
    """Pixel by pixel, since the adjoint lacks a fan's weights and leaves gaps between rays that are far apart."""
    if (width := round(1 / geometry.pitch) | 1) > 1:
        # A pixel spans several detectors. Reading only one would keep all of its noise.
        filtered = nn.functional.avg_pool2d(filtered, (width, 1), 1, (width // 2, 0))
    x = (torch.arange(geometry.side) - geometry.axis_position).to(filtered)
    y, crossings = -x[:, None], geometry.crossings
    middle, reach = float(crossings.mean()), geometry.pitch * geometry.detector_count / 2
    image = filtered.new_zeros(filtered.shape[0] * filtered.shape[1], geometry.side, geometry.side)
    for view, angle in zip(filtered.flatten(0, 1).unbind(2), np.deg2rad(geometry.degrees).tolist(), strict=True):
        cos, sin = math.cos(angle), math.sin(angle)
        depth = 1 + (y * cos - x * sin) / geometry.source_distance
        place = ((x * cos + y * sin) / depth - middle) / reach
        grid = torch.stack([place, torch.zeros_like(place)], 2)[None]
        image = image + nn.functional.grid_sample(view[None, :, None], grid, align_corners=False)[0] / depth.square()
    return image.unflatten(0, filtered.shape[:2])


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Keys's cubic convolution kernel."""
    t = np.abs(distance)
    return np.where(t <= 1, (1.5 * t - 2.5) * t**2 + 1, np.where(t < 2, ((2.5 - 0.5 * t) * t - 4) * t + 2, 0))
