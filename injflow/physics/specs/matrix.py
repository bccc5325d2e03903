"""Compressed sensing with a matrix that the user gives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import SimulateSettings
from injflow.physics.specs.base import OperatorSpec

if TYPE_CHECKING:
    from torch import Tensor

    from injflow.physics.operators.base import LinearOperator

DEFAULT_FRACTION = 0.25
"""Measurements for each value of the image, for `simulate`."""
MAX_SIMULATED_ENTRIES = 2**29
"""2 GiB in single precision."""


class Matrix(OperatorSpec):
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

    def build(self, like: Tensor) -> LinearOperator:
        import torch

        from injflow.physics.operators.sensing import MatrixProduct

        return MatrixProduct(torch.from_numpy(self.array).to(like), self.image_shape)
