"""Chosen coefficients of a separable transform, as a deepinv operator."""

import math
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor


class TransformPhysics(LinearPhysics):
    """Two small matrix products are quicker in torch than a fast transform's many passes over the image."""

    exact_adjoint = True
    left: Tensor
    right: Tensor
    signs: Tensor
    indices: Tensor

    def __init__(self, left: Tensor, right: Tensor, signs: Tensor, indices: Tensor, shape: tuple[int, ...]) -> None:
        super().__init__(img_size=shape)
        for name, tensor in {"left": left, "right": right, "signs": signs, "indices": indices}.items():
            self.register_buffer(name, tensor)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        coefficients = (self.left @ ((x * self.signs) @ self.right.T)).flatten(2)
        return coefficients.gather(2, self.indices.expand(*x.shape[:2], -1))

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        sides = len(self.left), len(self.right)
        coefficients = y.new_zeros(*y.shape[:2], math.prod(sides)).scatter_add(2, self.indices.expand_as(y), y)
        return self.left.T @ (coefficients.unflatten(2, sides) @ self.right) * self.signs

    def A_dagger(self, y: Tensor, **kwargs: Any) -> Tensor:
        """The inverse transform, with zero for each missing coefficient and the mean for one measured many times."""
        repeats = y.new_zeros(len(self.left) * len(self.right)).index_add(0, self.indices, torch.ones_like(y[0, 0]))
        return self.A_adjoint(y / repeats[self.indices])
