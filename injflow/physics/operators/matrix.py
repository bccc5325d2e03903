"""Compressed sensing with a matrix that the user gives."""

import math
from typing import Any, Self

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import SimulateSettings
from injflow.physics.operators.base import Operator

DEFAULT_FRACTION = 0.25
"""Measurements for each value of the image, for `simulate`."""
MAX_SIMULATED_ENTRIES = 2**29
"""2 GiB in single precision."""


class MatrixPhysics(LinearPhysics):
    """A x = matrix · vec(x), from (B, C, H, W) to (B, m).

    deepinv's `CompressedSensing` draws its own matrix, and keeps a dense pseudo-inverse beside it.
    """

    exact_adjoint = True
    least_batch = 16
    matrix: Tensor

    def __init__(self, matrix: Tensor, image_shape: tuple[int, ...]) -> None:
        super().__init__(img_size=image_shape, max_iter=200, tol=1e-6, device=matrix.device)
        self.register_buffer("matrix", matrix)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return x.flatten(1) @ self.matrix.T

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        return (y @ self.matrix).reshape(-1, *self.img_size)


class Matrix(Operator):
    """y = A vec(x), for the matrix A (m, C·H·W) in `array` and the image in row-major order. y is (B, m)."""

    kind = "matrix"
    dataset = "matrix"
    flags = ("fraction",)
    default_noise_std = 0.02

    def __init__(self, image_shape: tuple[int, ...], array: np.ndarray) -> None:
        pixels = math.prod(image_shape)
        if array.ndim != 2 or array.shape[1] != pixels:
            raise InputError(
                f"/operator/matrix is {dimensions(array.shape)}, but {dimensions(image_shape)} images need m×{pixels}."
            )
        super().__init__(image_shape, real(array, "/operator/matrix"))

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        pixels = math.prod(image_shape)
        rows = max(1, round(pixels * (settings.fraction or DEFAULT_FRACTION)))
        if rows * pixels > MAX_SIMULATED_ENTRIES:
            raise InputError(f"a {rows}×{pixels} matrix would take more than 2 GiB. Lower --fraction or --size.")
        return cls(image_shape, rng.standard_normal((rows, pixels), dtype=np.float32) / math.sqrt(rows))

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return (len(self.array),)

    def physics(self, device: torch.device) -> LinearPhysics:
        return MatrixPhysics(torch.from_numpy(self.array).to(device), self.image_shape)
