"""The part of a scan that no image explains, which is noise and the model's own error."""

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from scipy.sparse.linalg import LinearOperator, cg

_STEPS = 40


def residual(physics: LinearPhysics, y: np.ndarray, damping: float = 0.0) -> np.ndarray:
    """y − A x for one image's y, where x minimises ‖y − A x‖² + damping·‖x‖²."""
    scale = float(np.abs(y).max()) or 1.0
    data = torch.tensor(y[None] / scale, dtype=torch.float32)
    start = physics.A_adjoint(data)

    def measure(image: np.ndarray) -> torch.Tensor:
        return physics.A(torch.tensor(image, dtype=torch.float32).view_as(start))

    def normal(image: np.ndarray) -> np.ndarray:
        return physics.A_adjoint(measure(image)).numpy().ravel() + damping * image

    system = LinearOperator((start.numel(), start.numel()), normal, dtype=np.float64)
    image, _ = cg(system, start.double().numpy().ravel(), rtol=1e-6, maxiter=_STEPS)
    return scale * (data - measure(image))[0].numpy()
