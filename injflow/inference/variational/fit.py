"""Fitting q(u) in rounds. Each round renews the likelihood around q, then runs SVI."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.settings import ReconstructSettings
from injflow.inference.linear.initial import InitialEstimate
from injflow.inference.variational.gaussian import CodeGaussian
from injflow.inference.variational.likelihood import Likelihood, on_range, with_initial_residual, with_residual
from injflow.inference.variational.newton import narrow_gaussian, newton_step
from injflow.inference.variational.svi import fit_by_svi
from injflow.model.prior import Prior
from injflow.physics.whitened_scan import WhitenedScan

_PARTICLE_PAIRS = 2
"""Antithetic pairs of draws in each step of SVI. A round number, with no recorded tuning."""
_START_WIDTH = 0.3
"""The first q's spread, as a share of the prior's. A round number, with no recorded tuning."""
_SETTLED = 0.4
"""A round that moves the mean by less than this many posterior standard deviations (rms) is the last."""


@dataclass(frozen=True)
class Fit:
    """`elbo` is (B, rounds × steps). An image that needed fewer rounds repeats its last value."""

    q: CodeGaussian
    elbo: Tensor
    converged: Tensor

    def draw_codes(self, scans: list[WhitenedScan], count: int) -> Tensor:
        """`count` codes from each scan's q, by that scan's own random stream: (B, count, n)."""
        return self.q.codes(torch.stack([scan.random("codes", count, self.q.mean.shape[1]) for scan in scans]))


def fit_posterior(
    prior: Prior, scans: list[WhitenedScan], codes: Tensor, settings: ReconstructSettings, *, residual: bool
) -> Fit:
    """Fit q(u) from the codes (B, n): to the model with its `residual`, or else to y ~ N(A G(u), σ²I)."""
    q = narrow_gaussian(prior, codes, _START_WIDTH if residual else 0.1)
    mean, factor, steps = q.mean.clone(), q.factor.clone(), settings.svi_steps
    elbo = codes.new_zeros(len(scans), settings.rounds * steps)
    converged = torch.zeros(len(scans), dtype=torch.bool, device=codes.device)
    for number in range(settings.rounds):
        active = (~converged).nonzero()[:, 0]
        if len(active) == 0:
            break
        own = [scans[index] for index in active.tolist()]
        before = CodeGaussian(mean[active], factor[active])
        likelihood = (
            with_residual(prior, own, before, settings.solver_steps) if residual else on_range(prior, own, before)
        )
        after, trace, finite = _round(prior, own, likelihood, before.mean, number, steps)
        kept = active[finite]
        mean[kept], factor[kept] = after.mean[finite], after.factor[finite]
        _record(elbo, kept, trace[finite], number)
        # The first round sees the likelihood from a rough q, so it cannot be the last.
        converged[active] = finite & likelihood.solved & _settled(before, after) & (number > 0)
    return Fit(CodeGaussian(mean, factor), elbo, converged)


def fit_at_initial_estimates(
    prior: Prior, scans: list[WhitenedScan], initials: list[InitialEstimate], settings: ReconstructSettings
) -> Fit:
    """For large images, where the likelihood costs most. It is taken once, and the rounds only check one another."""
    q = narrow_gaussian(prior, torch.cat([initial.codes for initial in initials]), _START_WIDTH)
    likelihood, steps = with_initial_residual(prior, scans, initials, q, settings.solver_steps), settings.svi_steps
    q = CodeGaussian(q.mean.clone(), q.factor.clone())
    elbo, settled = q.mean.new_zeros(len(scans), settings.rounds * steps), torch.zeros_like(likelihood.solved)
    for number in range(settings.rounds):
        after, trace, finite = _round(prior, scans, likelihood, q.mean, number, steps)
        kept = finite & ~settled
        settled = settled | (finite & _settled(q, after) & (number > 0))
        q.mean[kept], q.factor[kept] = after.mean[kept], after.factor[kept]
        _record(elbo, kept, trace[kept], number)
        if settled.all():
            break
    return Fit(q, elbo, settled & likelihood.solved)


def _record(elbo: Tensor, rows: Tensor, trace: Tensor, number: int) -> None:
    steps = trace.shape[1]
    elbo[rows, number * steps :] = trace[:, -1:]
    elbo[rows, number * steps : (number + 1) * steps] = trace


def _round(
    prior: Prior, scans: list[WhitenedScan], likelihood: Likelihood, codes: Tensor, number: int, steps: int
) -> tuple[CodeGaussian, Tensor, Tensor]:
    """A Gauss-Newton step from the codes, then SVI. Returns q, the ELBO, and which images stayed finite."""
    flow = prior.flow
    noise = torch.stack([scan.random(f"svi {number}", steps, _PARTICLE_PAIRS, flow.latent_dim) for scan in scans], 1)
    start, _ = newton_step(prior, likelihood, flow.code_log_prob, codes)
    q, trace = fit_by_svi(flow, likelihood.log_prob, start, torch.cat([noise, -noise], 2))
    return q, trace, torch.cat([q.mean, q.factor.flatten(1), trace], 1).isfinite().all(1)


def _settled(before: CodeGaussian, after: CodeGaussian) -> Tensor:
    return after.whiten(before.mean[:, None]).square().mean((1, 2)).sqrt() < _SETTLED
