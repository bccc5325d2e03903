"""The linear systems of Gaussian posteriors. Neither a covariance nor A is ever formed."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import SmallProgress, SmallResidual, Solution, conjugate_gradients, dot, joined
from injflow.inference.fixed_size.linear.banded import DEPTH, solve_banded
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.gaussian import CausalGaussian

_LINE_PIXELS_PER_ROW = 8
"""With lines of b pixels, a factor costs a CPU about as much as conjugate gradients for b/8 rows."""
_MOST_FACTOR_ENTRIES = 2**27
"""512 MB in single precision, which serves 256×256."""
_USUAL_STEPS, _MOST_TIGHTENING = 32, 10.0
"""Beyond these steps a patient tolerance falls as their square, like P's least eigenvalue, by up to that factor."""
_RIDGE_TOLERANCE = 1e-2
"""`solve_ridge` stops a row once its residual is this share of rhs, and its error this much a pixel (rms)."""


class _Patient(SmallProgress):
    """A stopping rule whose tolerance tightens as the solve drags on."""

    def error(self, decrease: Tensor, size: Tensor) -> Tensor | None:
        error = super().error(decrease, size)
        return None if error is None else error * min(max(self._steps / _USUAL_STEPS, 1) ** 2, _MOST_TIGHTENING)


def solve(
    operator: WhitenedOperator,
    residual: CausalGaussian,
    rhs: Tensor,
    tolerance: Tensor | float,
    max_steps: int,
    patient: bool = False,
) -> Solution:
    """Solve P x = rhs for each row of rhs (K, d), where P = S⁻¹ + AᵀA.

    `residual` holds R Gaussians, each for K/R consecutive rows. Where many rows share a P that is banded, the solve is
    exact. Otherwise `tolerance`, a number or (K, 1), is that of `SmallProgress`. A `patient` solve tightens it as
    it drags on: what is then left lies where P is smallest, which is most of a draw's variance.
    """
    rows_per_gaussian = len(rhs) // len(residual.scale)
    if operator.scans in (1, len(residual.scale)) and _repays_a_factor(operator, rows_per_gaussian):
        value, positive_definite = solve_banded(operator.lines, residual, rhs, operator.shape)
        return Solution(value, positive_definite.repeat_interleave(rows_per_gaussian))
    return _iterate(operator, residual, rhs, torch.ones_like(rhs[:, :1]) * tolerance, max_steps, patient)


def solve_ridge(operator: WhitenedOperator, rhs: Tensor, ridge: Tensor, max_steps: int) -> Tensor:
    """(AᵀA + ridge)⁻¹ rhs, for rows (K, d) in the range of Aᵀ: exact for a convolution, and else in `max_steps`."""
    if operator.spectrum is not None:
        return operator.filtered(rhs, (operator.spectrum > 0) / (operator.spectrum + ridge))
    rule = SmallResidual(_RIDGE_TOLERANCE**2 * torch.minimum(dot(rhs, rhs), ridge**2 * operator.pixels))
    return conjugate_gradients(lambda x: operator.gram(x) + ridge * x, rhs, rule, max_steps).value


def _repays_a_factor(operator: WhitenedOperator, rows: int) -> bool:
    """Whether a banded Cholesky factor exists, fits in memory, and beats conjugate gradients on that many rows."""
    if rows == 1 or (axis := operator.line_axis) is None:
        return False
    size, depth = operator.pixels // operator.shape[axis], DEPTH[axis]
    fits = (depth + 1) * size * operator.pixels <= _MOST_FACTOR_ENTRIES
    return fits and _LINE_PIXELS_PER_ROW * rows >= size * depth / 2


def _iterate(
    operator: WhitenedOperator, residual: CausalGaussian, rhs: Tensor, tolerance: Tensor, max_steps: int, patient: bool
) -> Solution:
    """Conjugate gradients. A GPU takes the rows together, and a CPU as many as its cache holds."""
    count, rows = len(residual.scale), len(rhs)
    if rhs.is_cpu and rows > operator.batch_size:
        # Whole scans if they fit, else whole Gaussians, else single rows.
        units = next(number for number in (operator.scans, count, rows) if number > 1)
        blocks = math.ceil(units / max(1, operator.batch_size * units // rows))
        parts = []
        for first, last in pairwise(units * block // blocks for block in range(blocks + 1)):
            gaussians, chosen = (slice(first * n // units, last * n // units) for n in (count, rows))
            priors = residual if count == 1 else residual[gaussians]
            parts.append(_iterate(operator[first:last], priors, rhs[chosen], tolerance[chosen], max_steps, patient))
        return joined(parts)

    grouped = rhs.unflatten(0, (count, -1))
    prior_term = residual[:, None].precision_product(grouped)
    rule = (_Patient if patient else SmallProgress)(tolerance, apart=True)

    def precision(x: Tensor) -> Tensor:
        return operator.gram(x).view_as(grouped).add_(prior_term(x.view_as(grouped))).view_as(x)

    diagonal = residual.precision_diagonal().unflatten(0, (operator.scans, -1)) + operator.gram_diagonal[:, None]
    preconditioner = (1 / diagonal).view(count, 1, -1).expand_as(grouped).flatten(0, 1)
    return conjugate_gradients(precision, rhs, rule, max_steps, preconditioner)
