"""Parallel-beam CT."""

import math
from typing import Any, Self

import numpy as np
import torch
from deepinv.physics import LinearPhysics, Tomography
from torch import Tensor

from injflow.errors import InputError, dimensions
from injflow.operators.base import Operator
from injflow.operators.sparse import SparseMatrix
from injflow.settings import SimulateSettings

DEFAULT_ANGLES = 8


def _detector_count(side: int) -> int:
    return math.ceil(math.sqrt(2) * side)


class ParallelBeam(Tomography):
    """deepinv's `Tomography(angles, side, normalize=False)` as a sparse matrix, which is many times faster."""

    def __init__(self, angles: Tensor, side: int) -> None:
        super().__init__(angles, side, normalize=False)
        detectors = _detector_count(side)
        views = [_view(angle, side) for angle in angles.double().deg2rad().tolist()]
        rows = torch.cat([view.indices()[0] * len(views) + number for number, view in enumerate(views)])
        columns = torch.cat([view.indices()[1] for view in views])
        values = torch.cat([view.values() for view in views]).float()
        self.matrix = SparseMatrix(rows, columns, values, (detectors * len(views), side * side))

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return self.matrix(x.flatten(2).flatten(0, 1)).reshape(*x.shape[:2], -1, len(self.angles))

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        return self.matrix.transposed(y.flatten(2).flatten(0, 1)).reshape(*y.shape[:2], self.img_width, -1)


def _view(angle: float, side: int) -> Tensor:
    """One angle's (detectors, pixels) weights: each ray is sampled once a pixel, by bilinear interpolation."""
    detectors = _detector_count(side)
    centre, padding = (detectors - 1) / 2, detectors // 2 - side // 2
    ray, step = torch.cartesian_prod(*[torch.arange(detectors, dtype=torch.float64)] * 2).T
    across, along = ray - centre, step - centre
    x = across * math.cos(angle) + along * math.sin(angle) + centre - padding
    y = along * math.cos(angle) - across * math.sin(angle) + centre - padding
    column = x.floor() + torch.tensor([[0], [1], [0], [1]])
    row = y.floor() + torch.tensor([[0], [0], [1], [1]])
    weight = (1 - (x - column).abs()) * (1 - (y - row).abs())
    used = (column >= 0) & (column < side) & (row >= 0) & (row < side) & (weight > 1e-9)
    indices = torch.stack([ray.expand(4, -1)[used], (row * side + column)[used]]).long()
    return torch.sparse_coo_tensor(indices, weight[used], (detectors, side * side), check_invariants=False).coalesce()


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
        return (channels, _detector_count(width), len(self.array))

    def physics(self, device: torch.device) -> LinearPhysics:
        return ParallelBeam(torch.from_numpy(self.array), self.image_shape[1]).to(device)
