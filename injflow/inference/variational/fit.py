"""Fitting q(u) in rounds. Each round renews the likelihood around the guide, then runs SVI."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.settings import ReconstructSettings
from injflow.inference.linear.initial import Guess
from injflow.inference.variational.gaussian import CodeGuide
from injflow.inference.variational.likelihood import Likelihood, on_range, with_guessed_residual, with_residual
from injflow.inference.variational.newton import narrow_guide, newton_step
from injflow.inference.variational.svi import fit_guide
from injflow.model.prior import Prior
from injflow.physics.whitened_scan import Scan

_PARTICLE_PAIRS = 2
_START_WIDTH = 0.3
_SETTLED = 0.4
"""A round that moves the mean by less than this many posterior standard deviations (rms) is the last."""


@dataclass(frozen=True)
class Fit:
    """`elbo` is (B, rounds × steps). An image that needed fewer rounds repeats its last value."""

    guide: CodeGuide
    elbo: Tensor
    converged: Tensor


def fit_posterior(prior: Prior, scans: list[Scan], codes: Tensor, settings: ReconstructSettings) -> Fit:
    guide = narrow_guide(prior, codes, _START_WIDTH if settings.method == "full" else 0.1)
    mean, factor, steps = guide.mean.clone(), guide.factor.clone(), settings.svi_steps
    elbo = codes.new_zeros(len(scans), settings.rounds * steps)
    converged = torch.zeros(len(scans), dtype=torch.bool, device=codes.device)
    for number in range(settings.rounds):
        active = (~converged).nonzero()[:, 0]
        if len(active) == 0:
            break
        own = [scans[index] for index in active.tolist()]
        before = CodeGuide(mean[active], factor[active])
        likelihood = _likelihood(prior, own, before, settings)
        after, trace, finite = _round(prior, own, likelihood, before.mean, number, steps)
        kept = active[finite]
        mean[kept], factor[kept] = after.mean[finite], after.factor[finite]
        _record(elbo, kept, trace[finite], number)
        # The first round sees the likelihood from a guessed guide, so it cannot be the last.
        converged[active] = finite & likelihood.solved & _settled(before, after) & (number > 0)
    return Fit(CodeGuide(mean, factor), elbo, converged)


def fit_at_guesses(prior: Prior, scans: list[Scan], guesses: list[Guess], settings: ReconstructSettings) -> Fit:
    """For large images, where the likelihood costs most. It is taken once, and the rounds only check one another."""
    guide = narrow_guide(prior, torch.cat([guess.codes for guess in guesses]), _START_WIDTH)
    likelihood, steps = with_guessed_residual(prior, scans, guesses, guide, settings.solver_steps), settings.svi_steps
    guide = CodeGuide(guide.mean.clone(), guide.factor.clone())
    elbo, settled = guide.mean.new_zeros(len(scans), settings.rounds * steps), torch.zeros_like(likelihood.solved)
    for number in range(settings.rounds):
        after, trace, finite = _round(prior, scans, likelihood, guide.mean, number, steps)
        kept = finite & ~settled
        settled = settled | (finite & _settled(guide, after) & (number > 0))
        guide.mean[kept], guide.factor[kept] = after.mean[kept], after.factor[kept]
        _record(elbo, kept, trace[kept], number)
        if settled.all():
            break
    return Fit(guide, elbo, settled & likelihood.solved)


def _record(elbo: Tensor, rows: Tensor, trace: Tensor, number: int) -> None:
    steps = trace.shape[1]
    elbo[rows, number * steps :] = trace[:, -1:]
    elbo[rows, number * steps : (number + 1) * steps] = trace


def _round(
    prior: Prior, scans: list[Scan], likelihood: Likelihood, codes: Tensor, number: int, steps: int
) -> tuple[CodeGuide, Tensor, Tensor]:
    """A Gauss-Newton step from the codes, then SVI. Returns the guide, the ELBO, and which images stayed finite."""
    flow = prior.flow
    noise = torch.stack([scan.random(f"svi {number}", steps, _PARTICLE_PAIRS, flow.latent_dim) for scan in scans], 1)
    start, _ = newton_step(prior, likelihood, flow.code_log_prob, codes)
    guide, trace = fit_guide(flow, likelihood.log_prob, start, torch.cat([noise, -noise], 2))
    return guide, trace, torch.cat([guide.mean, guide.factor.flatten(1), trace], 1).isfinite().all(1)


def _settled(before: CodeGuide, after: CodeGuide) -> Tensor:
    return after.whiten(before.mean[:, None]).square().mean((1, 2)).sqrt() < _SETTLED


def _likelihood(prior: Prior, scans: list[Scan], guide: CodeGuide, settings: ReconstructSettings) -> Likelihood:
    if settings.method == "range":
        return on_range(prior, scans, guide)
    return with_residual(prior, scans, guide, settings.solver_steps)
