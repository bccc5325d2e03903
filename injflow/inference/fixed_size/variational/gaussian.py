"""The Gaussian q(u) that stands for each image's posterior, and the local models from which it starts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.model.prior import Prior

_LEAST_CURVATURE = 0.5
"""In units of the codes' spread: no direction's variance may exceed twice theirs. A round number, with no recorded
tuning."""


@dataclass(frozen=True)
class CodeGaussian:
    """u = mean + factor·e with e ~ N(0, I). `mean` is (B, n), and `factor` is lower triangular, (B, n, n)."""

    mean: Tensor
    factor: Tensor

    def codes(self, noise: Tensor) -> Tensor:
        """From noise (B, K, n) to codes (B, K, n)."""
        return self.mean[:, None] + noise @ self.factor.mT

    def whiten(self, codes: Tensor) -> Tensor:
        """The inverse of `codes`."""
        return torch.linalg.solve_triangular(self.factor, (codes - self.mean[:, None]).mT, upper=False).mT

    def __getitem__(self, index: Tensor | slice) -> "CodeGaussian":
        return CodeGaussian(self.mean[index], self.factor[index])


def prior_curvature(prior: Prior, codes: Tensor) -> Tensor:
    """The Gauss-Newton Hessian of −log p(u), which is JᵀJ for the Jacobian J of T0⁻¹: (B, n, n) in float64.

    J can be nearly singular at one point, so no direction may be much wider than the codes themselves.
    """
    count, n = codes.shape
    with torch.enable_grad():
        copies = codes.detach().repeat_interleave(n, 0).requires_grad_()
        latents = prior.flow.density.pseudo_inverse(copies).view(count, n, n)
        (rows,) = torch.autograd.grad(latents.diagonal(dim1=1, dim2=2).sum(), copies)
    spread = prior.code_spread.double()
    jacobian = rows.view(count, n, n).double().nan_to_num(0, 0, 0) * spread
    values, axes = torch.linalg.eigh(jacobian.mT @ jacobian)
    axes = axes / spread[:, None]
    return axes * values.clamp(min=_LEAST_CURVATURE)[:, None] @ axes.mT


def covariance_factor(precision: Tensor) -> Tensor:
    """The lower triangular L with LLᵀ = precision⁻¹."""
    identity = torch.eye(precision.shape[-1], dtype=precision.dtype, device=precision.device)
    # Cholesky in reverse order gives precision = UUᵀ with U upper triangular, and so L = U⁻ᵀ.
    upper = torch.linalg.cholesky_ex(precision.flip(-2, -1)).L.flip(-2, -1)
    return torch.linalg.solve_triangular(upper.mT, identity, upper=False)


def sigma_points(frame: Tensor) -> Tensor:
    """2n points ±√n along the rows of an orthogonal `frame` (…, n, n). They have N(0, I)'s first three moments."""
    return frame.shape[-1] ** 0.5 * torch.cat([frame, -frame], -2)


def regress(values: Tensor, frame: Tensor) -> Tensor:
    """The n slopes, then the mean, of the best affine fit to a function's values at the sigma points: (…, n + 1, d)."""
    ahead, behind = values.chunk(2, -2)
    return torch.cat([frame.mT @ (ahead - behind) / (2 * frame.shape[-1] ** 0.5), values.mean(-2, keepdim=True)], -2)
