"""The part of a scan that no image explains, which is noise and the model's own error.

The solve is SciPy's, so that a scan whose operator is written in NumPy is described without torch.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from injflow.physics.specs import OperatorSpec

_STEPS, _TOLERANCE = 40, 1e-6


def least_squares(
    gram: Callable[[np.ndarray], np.ndarray], rhs: np.ndarray, ridge: float, steps: int = _STEPS
) -> np.ndarray:
    """(AᴴA + ridge)⁻¹ rhs, as far as `steps` of conjugate gradients get. rhs is Aᴴy, for a y whose peak is near 1."""
    # Single precision would not hold the fourth power of A's gain, which the solve forms.
    gain = float(np.abs(rhs).max()) or 1.0

    def matrix(scaled: np.ndarray) -> np.ndarray:
        x = scaled / gain
        return (gram(x.reshape(rhs.shape)).ravel() + ridge * x) / gain

    system = LinearOperator((rhs.size, rhs.size), matrix, dtype=rhs.dtype)
    return cg(system, rhs.ravel() / gain, rtol=_TOLERANCE, maxiter=steps)[0].reshape(rhs.shape) / gain


def unexplained(spec: OperatorSpec, y: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """y − A x for several y (n, …) of one image's operator, where x minimises ‖y − A x‖² + ridge·‖x‖²."""
    import torch

    sizes = np.abs(y).max(tuple(range(1, y.ndim)), keepdims=True).clip(min=1e-30)
    data = torch.tensor(y / sizes, dtype=torch.float32, device="cpu")
    operator = spec.as_stored(data.new_zeros(()))

    def gram(x: np.ndarray) -> np.ndarray:
        return operator.gram(torch.from_numpy(x)[None]).numpy()

    images = np.stack([least_squares(gram, rhs, ridge) for rhs in operator.adjoint(data).numpy()])
    return sizes * (data - operator.forward(torch.from_numpy(images))).numpy()
