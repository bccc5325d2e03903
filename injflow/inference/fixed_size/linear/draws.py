"""From codes to images: draws of x given u and y."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.conjugate_gradients import Solution
from injflow.inference.fixed_size.linear.solver import solve
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator, normal_draws
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior

TOLERANCE_PER_PIXEL = 2e-3
"""A solve's squared error, as a share of the posterior's variance. Sparse CT's draws are left about 2% too small."""
_DRAWS_AT_ONCE = 64
"""The most draws of one scan that are solved together. Each has its own S, so this bounds memory. Not tuned."""


@dataclass(frozen=True)
class Draws:
    """K standardised images of each scan (B, K, d), the posterior's mean and variance (B, d), and `solved` (B,)."""

    images: Tensor
    mean: Tensor
    variance: Tensor
    solved: Tensor

    def moved_towards(self, target: Tensor, share: Tensor, narrowing: Tensor) -> "Draws":
        """Move the mean that `share` (B,) of the way to `target` (B, d), and scale the spread by `narrowing` (B,)."""
        # A target that is not used may not be finite.
        mean = torch.where(share[:, None] > 0, self.mean.lerp(target, share[:, None]), self.mean)
        images = torch.addcmul(mean[:, None], narrowing[:, None, None], self.images - self.mean[:, None])
        return Draws(images, mean, narrowing[:, None] ** 2 * self.variance, self.solved)


def on_manifold(prior: Prior, codes: Tensor) -> Draws:
    """The images G(u) of the codes (B, K, n), with their own mean and variance."""
    images = prior.decode(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])
    return Draws(images, images.mean(1), images.var(1), torch.ones_like(codes[:, 0, 0], dtype=torch.bool))


def fluctuations(
    operator: WhitenedOperator, residual: CausalGaussian, seed: int | Tensor, count: int, steps: int
) -> Solution:
    """Draws of N(0, P⁻¹), for P = S⁻¹ + AᵀA: `count` rows for one seed, or for each of the scans' seeds (B,)."""
    return _solve(operator, residual, perturbations(operator, residual, seed, count), steps)


def perturbations(operator: WhitenedOperator, residual: CausalGaussian, seed: int | Tensor, count: int) -> Tensor:
    """Perturb-and-MAP's right-hand sides Aᵀe + Wᵀe′, for standard normal e and e′.

    Their covariance is P, so P⁻¹ times one has the covariance P⁻¹.
    """
    prior_seed = derived_seed(str(seed)) if isinstance(seed, int) else seed ^ derived_seed("innovations")
    white = normal_draws(prior_seed, count, operator.pixels, residual.scale).unflatten(0, (len(residual.scale), -1))
    return operator.adjoint_noise(seed, count) + residual[:, None].whiten_transposed(white).flatten(0, 1)


def around_manifold(prior: Prior, scans: WhitenedBatch, codes: Tensor, solver_steps: int) -> Draws:
    """x | u, y is Gaussian with precision P = S(u)⁻¹ + AᵀA and mean μ + P⁻¹Aᵀ(y − A μ), for codes (B, K, n).

    That mean and the fluctuation are solved for apart, so that the posterior's mean has no noise from the second.
    """

    def for_group(rows: slice) -> tuple[Tensor, ...]:
        group = scans[rows]
        operator = group.operator
        backprojection = operator.adjoint(group.data)
        parts = []
        for number, batch in enumerate(codes[rows].split(_DRAWS_AT_ONCE, 1)):
            count = batch.shape[1]
            means, residual = prior.conditional(batch.flatten(0, 1))
            rhs = backprojection.repeat_interleave(count, 0) - operator.gram(means)
            step = _solve(operator, residual, rhs, solver_steps)
            error = fluctuations(operator, residual, group.seeds(f"draws {number}"), count, solver_steps)
            results = means + step.value, error.value, step.met & error.met
            parts.append([result.unflatten(0, (-1, count)) for result in results])
        return tuple(torch.cat(pieces, 1) for pieces in zip(*parts, strict=True))

    centre, fluctuation, met = scans.in_groups(for_group, 4 * _DRAWS_AT_ONCE)
    return Draws(centre + fluctuation, centre.mean(1), centre.var(1) + fluctuation.square().mean(1), met.all(1))


def _solve(operator: WhitenedOperator, residual: CausalGaussian, rhs: Tensor, steps: int) -> Solution:
    return solve(operator, residual, rhs, TOLERANCE_PER_PIXEL * operator.pixels, steps, patient=True)
