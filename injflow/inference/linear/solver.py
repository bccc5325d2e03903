"""The linear systems of Gaussian posteriors. Neither a covariance nor A is ever formed."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from injflow.inference.linear.conjugate_gradients import (
    SmallProgress,
    SmallResidual,
    Solution,
    conjugate_gradients,
    dot,
    joined,
)
from injflow.model.gaussian import CausalGaussian
from injflow.physics.whitened import WhitenedOperator


def solve(
    operator: WhitenedOperator,
    residual: CausalGaussian,
    rhs: Tensor,
    tolerance: float,
    max_steps: int,
    apart: bool = False,
) -> Solution:
    """Solve P x = rhs for each row of rhs (K, d), where P = S⁻¹ + AᵀA, with Jacobi's preconditioner.

    `residual` is one S for all rows, or one for each. `tolerance` and `apart` are those of `SmallProgress`. A GPU takes
    the rows together, and a CPU as many as its cache holds.
    """
    size, parts = operator.batch_size, []
    diagonal = (residual.precision_diagonal() + operator.normal_diagonal).expand_as(rhs)
    for first in range(0, len(rhs), size):
        rows = slice(first, first + size)
        own = residual if residual.scale.numel() == operator.pixels else residual[rows]
        precision = partial(_sum_of, operator.normal, own.precision_product(rhs[rows]))
        rule = SmallProgress(tolerance, apart)
        parts.append(conjugate_gradients(precision, rhs[rows], rule, max_steps, 1 / diagonal[rows]))
    return joined(parts)


def solve_ridge(
    operator: WhitenedOperator, rhs: Tensor, ridge: Tensor, max_steps: int, tolerance: float = 1e-2
) -> Tensor:
    """(AᵀA + ridge)⁻¹ rhs, for rows (K, d) in the range of Aᵀ: exact for a convolution, and else in `max_steps`.

    A row stops once its residual is within `tolerance` of rhs, and its error within `tolerance` a pixel (rms).
    """
    if operator.spectrum is not None:
        return operator.filtered(rhs, (operator.spectrum > 0) / (operator.spectrum + ridge))
    rule = SmallResidual(tolerance**2 * torch.minimum(dot(rhs, rhs), ridge**2 * operator.pixels))
    return conjugate_gradients(lambda x: operator.normal(x) + ridge * x, rhs, rule, max_steps).value


def _sum_of(first: Callable[[Tensor], Tensor], second: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return first(x).add_(second(x))
