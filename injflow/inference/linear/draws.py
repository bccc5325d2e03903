"""From codes to images: draws of x given u and y."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.batching import in_batches
from injflow.inference.linear.conjugate_gradients import Solution
from injflow.inference.linear.solver import solve
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior
from injflow.physics.whitened import WhitenedOperator, normal_numbers
from injflow.physics.whitened_scan import WhitenedScan

_TOLERANCE_PER_PIXEL = 1e-3
"""A solve's squared error, as a share of the posterior's variance. A round number, with no recorded tuning."""
_DRAWS_AT_ONCE = 64
"""It bounds memory. A round number, not tuned."""
_RESIDUAL_CODES = 8
"""Codes over which b and S are averaged. Each costs a pass of the residual network. A round number, with no recorded
tuning."""


@dataclass(frozen=True)
class Draws:
    """One scan's K standardised images (K, d), and the posterior's mean and variance (d,)."""

    images: Tensor
    mean: Tensor
    variance: Tensor
    solved: bool

    def moved_towards(self, target: Tensor, share: float, narrowing: float) -> "Draws":
        """Move the mean that `share` of the way to `target` (d,), and scale the spread about it by `narrowing`."""
        mean = self.mean.lerp(target, share)
        return Draws(mean + narrowing * (self.images - self.mean), mean, narrowing**2 * self.variance, self.solved)


def on_manifold(prior: Prior, codes: Tensor) -> Draws:
    """The images G(u) of the codes (K, n), with their own mean and variance."""
    images = prior.decode(codes)
    return Draws(images, images.mean(0), images.var(0), solved=True)


def fluctuations(operator: WhitenedOperator, residual: CausalGaussian, seed: int, count: int, steps: int) -> Solution:
    """`count` draws (count, d) of N(0, P⁻¹), for P = S⁻¹ + AᵀA: each solves P x = b for a draw b of N(0, P)."""
    return _solve(operator, residual, _perturbations(operator, residual, seed, count), steps)


def around_manifold(prior: Prior, scan: WhitenedScan, codes: Tensor, solver_steps: int) -> Draws:
    """x | u, y is Gaussian with precision P = S(u)⁻¹ + AᵀA and mean μ + P⁻¹Aᵀ(y − A μ).

    That mean and the fluctuation are solved for apart, so that the posterior's mean has no noise from the second.
    """
    operator, centres, errors, solved = scan.operator, [], [], True
    for number, batch in enumerate(codes.split(_DRAWS_AT_ONCE)):
        means, residual = prior.conditional(batch)
        step = _solve(operator, residual, operator.adjoint(scan.data - operator.forward(means)), solver_steps)
        error = fluctuations(operator, residual, scan.seed(f"draws {number}"), len(batch), solver_steps)
        centres.append(means + step.value)
        errors.append(error.value)
        solved &= step.converged and error.converged
    centre, fluctuation = torch.cat(centres), torch.cat(errors)
    return Draws(centre + fluctuation, centre.mean(0), centre.var(0) + fluctuation.square().mean(0), solved)


def around_frozen_residual(prior: Prior, scan: WhitenedScan, codes: Tensor, solver_steps: int) -> Draws:
    """The same with b and S averaged over a few codes, which takes one solve for each draw and one for the mean."""
    operator, points = scan.operator, prior.decode(codes)
    centres, residuals = prior.conditional(codes[:_RESIDUAL_CODES])
    shift, residual = (centres - points[:_RESIDUAL_CODES]).mean(0), residuals.average()
    means = torch.cat([points, points.mean(0, keepdim=True)]) + shift
    rhs = operator.adjoint(scan.data[None]) - in_batches(operator.normal, means, operator.batch_size)
    rhs[:-1] += _perturbations(operator, residual, scan.seed("draws"), len(codes))
    step = _solve(operator, residual, rhs, solver_steps)
    images, mean = (means + step.value).split(len(codes))
    return Draws(images, mean[0], (images - mean).square().mean(0), step.converged)


def _perturbations(operator: WhitenedOperator, residual: CausalGaussian, seed: int, count: int) -> Tensor:
    """Aᵀe + Wᵀe′ for standard normal e and e′, which has covariance P."""
    white = normal_numbers(derived_seed(str(seed)), (count, operator.pixels), residual.scale)
    return operator.normal_noise(seed, count) + residual.whiten_transposed(white)


def _solve(operator: WhitenedOperator, residual: CausalGaussian, rhs: Tensor, steps: int) -> Solution:
    return solve(operator, residual, rhs, _TOLERANCE_PER_PIXEL * operator.pixels, steps)
