"""The part of a scan that no image explains, which is noise and the model's own error."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from deepinv.physics import LinearPhysics
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

_STEPS = 40
_TOLERANCE = 1e-6


def unexplained(
    forward: Callable[[Array], Array], adjoint: Callable[[Array], Array], y: Array, damping: float, steps: int = _STEPS
) -> Array:
    """y − A x, where x minimises ‖y − A x‖² + damping·‖x‖² as far as `steps` of conjugate gradients get."""
    direction = gradient = adjoint(y)
    image, first = 0 * gradient, _dot(gradient, gradient)
    size = first
    for _ in range(steps):
        if size <= _TOLERANCE**2 * first:
            break
        response = forward(direction)
        length = size / (_dot(response, response) + damping * _dot(direction, direction))
        image, y = image + length * direction, y - length * response
        gradient = adjoint(y) - damping * image
        size, before = _dot(gradient, gradient), size
        direction = gradient + size / before * direction
    return y


def residual(physics: LinearPhysics, y: np.ndarray) -> np.ndarray:
    """y − A x for one image's y, where x minimises ‖y − A x‖²."""
    import torch

    scale = float(np.abs(y).max()) or 1.0
    data = torch.tensor(y[None] / scale, dtype=torch.float32)
    return scale * unexplained(physics.A, physics.A_adjoint, data, 0.0)[0].numpy()


def _dot(first: Array, second: Array) -> float:
    return float((first.ravel().conj() @ second.ravel()).real)
