"""Conjugate gradients for Gaussian posteriors. Neither a covariance nor A is ever formed."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from injflow.model.gaussian import CausalGaussian
from injflow.physics.whitened import WhitenedOperator

_WINDOW = 6


@dataclass(frozen=True)
class Solution:
    value: Tensor
    converged: bool


def solve(
    operator: WhitenedOperator,
    residual: CausalGaussian,
    rhs: Tensor,
    tolerance: float,
    max_steps: int,
    apart: bool = False,
) -> Solution:
    """Solve P x = rhs for each row of rhs (K, d), where P = S⁻¹ + AᵀA, with Jacobi's preconditioner.

    `residual` is one S for all rows, or one for each. A GPU takes the rows together, and a CPU as many as its cache
    holds.
    """
    size, parts = operator.batch_size, []
    diagonal = (residual.precision_diagonal() + operator.normal_diagonal).expand_as(rhs)
    for first in range(0, len(rhs), size):
        rows = slice(first, first + size)
        own = residual if residual.scale.numel() == operator.pixels else residual[rows]
        precision = partial(_sum_of, operator.normal, own.precision_product(rhs[rows]))
        parts.append(conjugate_gradients(precision, rhs[rows], 1 / diagonal[rows], tolerance, max_steps, apart))
    return joined(parts)


def joined(parts: list[Solution]) -> Solution:
    return Solution(torch.cat([part.value for part in parts]), all(part.converged for part in parts))


def conjugate_gradients(
    precision: Callable[[Tensor], Tensor],
    rhs: Tensor,
    preconditioner: Tensor,
    tolerance: float,
    max_steps: int,
    apart: bool = False,
) -> Solution:
    """Each step lowers the squared error (x − x*)ᵀP(x − x*) by a known amount.

    That error is in units of the posterior's own variance, so the solve stops when the last few steps have lowered
    it by less than `tolerance`: on average or, for rows that are to be kept `apart`, in each on its own.
    """
    x, remainder = torch.zeros_like(rhs), rhs.clone()
    direction = remainder * preconditioner
    size = _dot(remainder, direction)
    gains: deque[Tensor] = deque(maxlen=_WINDOW)
    active = torch.ones_like(size, dtype=torch.bool)
    for step in range(1, max_steps + 1):
        image = precision(direction)
        length = active * size / _dot(direction, image).clamp(min=1e-30)
        x.addcmul_(length, direction)
        remainder.addcmul_(length, image, value=-1)
        gains.append(length * size)
        preconditioned = remainder * preconditioner
        previous, size = size, _dot(remainder, preconditioned)
        direction = preconditioned.addcmul_(size / previous.clamp(min=1e-30), direction)
        if step >= _WINDOW and step % 2 == 0:
            gain = torch.stack(list(gains)).sum(0)
            gain = gain if apart else gain.mean()
            if not (active := active & (gain > tolerance)).any():
                return Solution(x, bool((gain <= tolerance).all()))
    return Solution(x, False)


def solve_ridge(
    operator: WhitenedOperator, rhs: Tensor, ridge: Tensor, max_steps: int, tolerance: float = 1e-2
) -> Tensor:
    """(AᵀA + ridge)⁻¹ rhs, for rows in the range of Aᵀ. Each row stops on its own."""
    if operator.spectrum is not None:
        return operator.filtered(rhs, (operator.spectrum > 0) / (operator.spectrum + ridge))
    x, remainder, direction = torch.zeros_like(rhs), rhs.clone(), rhs
    size = _dot(rhs, rhs)
    enough = tolerance**2 * torch.minimum(size, ridge**2 * operator.pixels)
    active = torch.ones_like(size, dtype=torch.bool)
    for _ in range(max_steps):
        image = operator.normal(direction) + ridge * direction
        length = active * size / _dot(direction, image).clamp(min=1e-30)
        x.addcmul_(length, direction)
        remainder.addcmul_(length, image, value=-1)
        previous, size = size, _dot(remainder, remainder)
        if not (active := size > enough).any():
            break
        direction = remainder.addcmul(size / previous.clamp(min=1e-30), direction)
    return x


def _sum_of(first: Callable[[Tensor], Tensor], second: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return first(x).add_(second(x))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)
