"""Compressed sensing for large images: chosen coefficients of a separable orthonormal transform.

For each channel, y = (T (s ⊙ x) Uᵀ)[indices], with signs s of ±1, and indices into the row-major coefficients.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

import numpy as np

from injflow.core.errors import InputError, dimensions
from injflow.core.settings import SimulateSettings
from injflow.physics.specs.base import OperatorSpec

if TYPE_CHECKING:
    from torch import Tensor

    from injflow.physics.operators.base import LinearOperator

DEFAULT_FRACTION = 0.25
"""Measurements for each pixel, for `simulate`."""


class _Transform(OperatorSpec):
    dataset = "indices"
    optional_datasets = ("signs",)
    flags = ("fraction",)
    default_noise_std = 0.02

    def __init__(self, image_shape: tuple[int, ...], array: np.ndarray, signs: np.ndarray) -> None:
        sides = tuple(image_shape[1:])
        total = math.prod(map(self.coefficient_count, sides))
        if array.ndim != 1 or array.size == 0:
            raise InputError(f"/operator/indices is {dimensions(array.shape)}, but it must be a list.")
        if array.dtype.kind not in "iuf" or not ((array >= 0) & (array < total) & (array == array.round())).all():
            raise InputError(f"/operator/indices must hold whole numbers from 0 to {total - 1}.")
        if signs.shape != sides:
            raise InputError(f"/operator/signs is {dimensions(signs.shape)}, but it must be {dimensions(sides)}.")
        if not np.isin(signs, (-1, 1)).all():
            raise InputError("/operator/signs holds values other than -1 and 1.")
        super().__init__(image_shape, array.astype(np.int64))
        self.signs = signs.real.astype(np.int8)

    @staticmethod
    def coefficient_count(side: int) -> int:
        return side

    def basis(self, side: int) -> np.ndarray:
        """The transform along one axis: (coefficients, side)."""
        raise NotImplementedError

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return (self.image_shape[0], len(self.array))

    def build(self, like: Tensor) -> LinearOperator:
        from injflow.physics.operators.sensing import Coefficients

        left, right = (like.new_tensor(self.basis(side)) for side in self.image_shape[1:])
        return Coefficients(left, right, like.new_tensor(self.signs), like.long().new_tensor(self.array))


class SinglePixel(_Transform):
    """deepinv's `SinglePixelCamera`: Hadamard patterns. A side that is no power of two is padded with zeros."""

    kind = "single_pixel"

    def __init__(self, image_shape: tuple[int, ...], array: np.ndarray, signs: np.ndarray | None = None) -> None:
        super().__init__(image_shape, array, np.ones(image_shape[1:]) if signs is None else signs)

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        """The coarsest patterns, in deepinv's zig-zag order."""
        from deepinv.physics.singlepixel import zig_zag_mask

        padded = (1, *map(cls.coefficient_count, image_shape[1:]))
        mask = zig_zag_mask(padded, _measurement_count(image_shape, settings))
        return cls(image_shape, np.flatnonzero(mask.numpy()))

    @staticmethod
    def coefficient_count(side: int) -> int:
        return max(2, 1 << (side - 1).bit_length())

    def basis(self, side: int) -> np.ndarray:
        from scipy.linalg import hadamard

        count = self.coefficient_count(side)
        return hadamard(count)[:, :side] / math.sqrt(count)


class Structured(_Transform):
    """Random signs, the sine transform DST-I, and a random choice of its coefficients."""

    kind = "structured"

    def __init__(self, image_shape: tuple[int, ...], array: np.ndarray, signs: np.ndarray | None = None) -> None:
        if signs is None:
            raise InputError("the dataset /operator/signs is missing.")
        super().__init__(image_shape, array, signs)

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        indices = rng.choice(math.prod(image_shape[1:]), _measurement_count(image_shape, settings), replace=False)
        return cls(image_shape, np.sort(indices), rng.choice((-1, 1), image_shape[1:]))

    def basis(self, side: int) -> np.ndarray:
        steps = np.arange(1, side + 1)
        return math.sqrt(2 / (side + 1)) * np.sin(np.pi * np.outer(steps, steps) / (side + 1))


def _measurement_count(image_shape: tuple[int, ...], settings: SimulateSettings) -> int:
    return max(1, round(math.prod(image_shape[1:]) * (settings.fraction or DEFAULT_FRACTION)))
