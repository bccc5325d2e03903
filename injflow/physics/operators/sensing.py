"""Compressed sensing, by a matrix or by chosen coefficients of a transform."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import solve_with_ridge
from injflow.physics.operators.base import LinearOperator

_NAIVE_STEPS, _NAIVE_TOLERANCE = 200, 1e-10
"""AᵀA is usually singular, so the solve must stop well before rounding, which it would amplify without limit."""


@dataclass(frozen=True, eq=False)
class MatrixProduct(LinearOperator):
    """`matrix` (m, C·H·W) times each image of `shape`, in row-major order."""

    matrix: Tensor
    shape: tuple[int, ...]

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(-3) @ self.matrix.T

    def adjoint(self, y: Tensor) -> Tensor:
        return (y @ self.matrix).unflatten(-1, self.shape)

    def naive(self, y: Tensor) -> Tensor:
        """The least-squares image of least norm."""
        # The matrix may be in any units, whose square single precision cannot hold.
        scale = 1 / self.matrix.abs().max()
        operator = self.weighted(scale.view(1, 1))
        rhs = operator.adjoint(scale * y)
        return solve_with_ridge(operator.gram, rhs, 0.0, _NAIVE_STEPS, _NAIVE_TOLERANCE).value

    @property
    def least_batch(self) -> int:
        return 16


@dataclass(frozen=True, eq=False)
class Coefficients(LinearOperator):
    """(`left` (`signs` ⊙ x) `right`ᵀ)[`indices`], for each channel.

    Two small matrix products are quicker in torch than a fast transform's many passes over the image.
    """

    left: Tensor
    right: Tensor
    signs: Tensor
    indices: Tensor

    def forward(self, x: Tensor) -> Tensor:
        coefficients = (self.left @ ((x * self.signs) @ self.right.T)).flatten(-2)
        return coefficients.gather(-1, self.indices.expand(*x.shape[:-2], -1))

    def adjoint(self, y: Tensor) -> Tensor:
        sides = len(self.left), len(self.right)
        coefficients = y.new_zeros(*y.shape[:-1], math.prod(sides)).scatter_add(-1, self.indices.expand_as(y), y)
        return self.left.T @ (coefficients.unflatten(-1, sides) @ self.right) * self.signs

    def precondition(self, y: Tensor) -> Tensor:
        """Divide each sample by the number of times that its coefficient was measured."""
        ones = torch.ones_like(self.indices, dtype=y.dtype)
        repeats = y.new_zeros(len(self.left) * len(self.right)).index_add(0, self.indices, ones)
        return y / repeats[self.indices]
