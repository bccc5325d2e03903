"""The posterior of x, with its prior mean affine in the code and S held fixed. One set of solves gives all of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.inference.fixed_size.linear.draws import TOLERANCE_PER_PIXEL, Draws, perturbations
from injflow.inference.fixed_size.linear.solver import solve
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.model.gaussian import CausalGaussian

_MEAN_TOLERANCE_PER_PIXEL = 5e-4
"""The squared error allowed in the centre's solve, as a share of the posterior's variance. CT's mean needs it tight."""


@dataclass(frozen=True)
class AffinePosterior:
    """For x ~ N([a, 1]·V, S) with weights a (n,), and B scans.

    Given a and y, x is [a, 1]·`means` (B, n + 1, d) plus one of the `fluctuations` (B, K, d). −2 log p(y | a) is
    [a, 1]·`gram`·[a, 1]ᵀ up to a constant, in float64. `solved` is (B,).
    """

    means: Tensor
    fluctuations: Tensor
    gram: Tensor
    solved: Tensor

    def draws(self, weights: Tensor) -> Draws:
        """One image for each of the weights (B, K, n). The mean has no noise from the fluctuations."""
        middle = weights.mean(1, keepdim=True)
        mean = torch.baddbmm(self.means[:, -1:], middle, self.means[:, :-1])
        deviations = torch.baddbmm(self.fluctuations, weights - middle, self.means[:, :-1])
        return Draws(mean + deviations, mean[:, 0], deviations.square().mean(1), self.solved)


def affine_posterior(
    scans: WhitenedBatch, rows: Tensor, residual: CausalGaussian, tolerance: Tensor, draws: int, solver_steps: int
) -> AffinePosterior:
    """`rows` (B, n + 1, d) are V: the tangents, then the centre. `tolerance` (B,) is for each tangent's solve.

    For a measured tangent or the data's residual v, vᵀ(A S Aᵀ + I)⁻¹v is the least value of ‖v − A r‖² + ‖W r‖² over
    r. Taken in that form from approximate minimisers, the Gram matrix stays positive, and its error is second order.
    """
    operator = scans.operator
    count, size, pixels = rows.shape
    tangents, centre = rows[:, :-1], rows[:, -1]
    # The data remove most of a tangent v, so the solve is for the small part that is left, P⁻¹S⁻¹v.
    parts = [residual[:, None].precision_product(tangents)(tangents)]
    parts.append((operator.adjoint(scans.data) - operator.gram(centre))[:, None])
    if draws:
        parts.append(perturbations(operator, residual, scans.seeds("draws"), draws).view(count, draws, -1))
    rhs = torch.cat(parts, 1)
    tolerances = torch.full_like(rhs[..., 0], TOLERANCE_PER_PIXEL * pixels)
    tolerances[:, : size - 1] = tolerance[:, None]
    tolerances[:, size - 1] = tolerance.clamp(max=_MEAN_TOLERANCE_PER_PIXEL * pixels)
    solution = solve(operator, residual, rhs.flatten(0, 1), tolerances.view(-1, 1), solver_steps, patient=draws > 0)
    means, fluctuations = solution.value.view_as(rhs).split([size, draws], 1)
    means[:, -1] += centre
    misfits = operator.forward(means.flatten(0, 1)).unflatten(0, (count, size))
    misfits[:, -1] -= scans.data
    white = residual[:, None].whiten(means - rows)
    gram = torch.baddbmm(misfits @ misfits.mT, white, white.mT).double()
    return AffinePosterior(means, fluctuations, gram, solution.met.view(count, -1).all(1))
