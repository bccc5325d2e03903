"""Inpainting as a deepinv operator."""

from typing import Any

from deepinv.physics import Inpainting
from torch import Tensor


class MaskPhysics(Inpainting):
    """A x = Aᵀx = mask ⊙ x."""

    exact_adjoint = True

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return x * self.mask

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        return y * self.mask
