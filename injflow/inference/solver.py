"""Conjugate gradients for the posterior of the residual. Neither S nor A is ever formed."""

from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.inference.scan import Scan
from injflow.model.gaussian import CausalGaussian

_WINDOW = 10


@dataclass(frozen=True)
class Solution:
    value: Tensor
    converged: bool


def solve(scan: Scan, residual: CausalGaussian, rhs: Tensor, tolerance: float, max_steps: int) -> Solution:
    """Solve P x = rhs for each row of rhs (…, d), where P = S⁻¹ + AᵀA, with Jacobi's preconditioner.

    Each step lowers the squared error (x − x*)ᵀP(x − x*) by a known amount. That error is in units of the
    posterior's own variance, so the solve stops when ten steps have lowered it by less than `tolerance`.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(-1, keepdim=True)

    inverse_diagonal = 1 / (residual.precision_diagonal() + scan.normal_diagonal)
    x, remainder = torch.zeros_like(rhs), rhs.clone()
    direction = remainder * inverse_diagonal
    size = dot(remainder, direction)
    gains: deque[Tensor] = deque(maxlen=_WINDOW)
    for step in range(1, max_steps + 1):
        image = scan.normal(direction.flatten(0, -2)).view_as(rhs) + residual.whiten_transposed(
            residual.whiten(direction)
        )
        length = size / dot(direction, image).clamp(min=1e-30)
        x.addcmul_(length, direction)
        remainder.addcmul_(length, image, value=-1)
        gains.append((length * size).mean())
        preconditioned = remainder * inverse_diagonal
        previous, size = size, dot(remainder, preconditioned)
        direction = preconditioned.addcmul_(size / previous.clamp(min=1e-30), direction)
        if step >= _WINDOW and step % 2 == 0 and not (gain := float(torch.stack(list(gains)).sum())) > tolerance:
            return Solution(x, gain <= tolerance)
    return Solution(x, False)
