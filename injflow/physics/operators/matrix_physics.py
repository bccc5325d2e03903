"""A given matrix as a deepinv operator."""

from typing import Any

from deepinv.physics import LinearPhysics
from torch import Tensor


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
