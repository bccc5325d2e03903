"""The part of a scan that no image explains, which is noise and the model's own error."""

import numpy as np
import torch

from injflow.core.conjugate_gradients import solve_with_ridge
from injflow.physics.specs import OperatorSpec

_STEPS, _TOLERANCE = 40, 1e-12


def unexplained(spec: OperatorSpec, y: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """y − A x for several y (n, …) of one image's operator, where x minimises ‖y − A x‖² + ridge·‖x‖²."""
    sizes = np.abs(y).max(tuple(range(1, y.ndim)), keepdims=True).clip(min=1e-30)
    data = torch.tensor(y / sizes, dtype=torch.float32, device="cpu")
    operator = spec.as_stored(data.new_zeros(()))
    images = solve_with_ridge(operator.gram, operator.adjoint(data), ridge, _STEPS, _TOLERANCE).value
    return sizes * (data - operator.forward(images)).numpy()
