"""From codes to images: draws of x given u and y."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.inference.scan import Scan
from injflow.inference.solver import solve
from injflow.model.prior import Prior

_TOLERANCE = 0.3
_DRAWS_AT_ONCE = 64


@dataclass(frozen=True)
class Draws:
    """One scan's K standardised images (K, d), and the posterior's mean and variance (d,)."""

    images: Tensor
    mean: Tensor
    variance: Tensor
    solved: bool


def on_manifold(prior: Prior, codes: Tensor) -> Draws:
    images = prior.decode(codes)
    return Draws(images, images.mean(0), images.var(0), solved=True)


def around_manifold(prior: Prior, scan: Scan, codes: Tensor, solver_steps: int) -> Draws:
    """x | u, y is Gaussian with precision P = S(u)⁻¹ + AᵀA and mean μ + P⁻¹Aᵀ(y − A μ).

    Its fluctuation is P⁻¹(Aᵀe + Wᵀe′) for white e and e′. The two are solved for apart, so that the posterior's
    mean carries no sampling noise from the fluctuation.
    """
    centres, fluctuations, solved = [], [], True
    for number, batch in enumerate(codes.split(_DRAWS_AT_ONCE)):
        means, residual = prior.conditional(batch)
        white = scan.random(f"residual {number}", len(batch), scan.pixels)
        noise = scan.random(f"noise {number}", len(batch), len(scan.data))
        pull = scan.adjoint(scan.data - scan.measure(means))
        rhs = torch.stack([pull, scan.adjoint(noise) + residual.whiten_transposed(white)])
        solution = solve(scan, residual, rhs, _TOLERANCE, solver_steps)
        centres.append(means + solution.value[0])
        fluctuations.append(solution.value[1])
        solved &= solution.converged
    centre, fluctuation = torch.cat(centres), torch.cat(fluctuations)
    return Draws(centre + fluctuation, centre.mean(0), centre.var(0) + fluctuation.square().mean(0), solved)
