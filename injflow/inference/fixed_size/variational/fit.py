"""Fitting q(u) in rounds. Each round renews the likelihood around q, then runs SVI."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.linear.draws import Draws
from injflow.inference.fixed_size.linear.initial import InitialEstimate
from injflow.inference.fixed_size.variational.gaussian import CodeGaussian
from injflow.inference.fixed_size.variational.likelihood import (
    Likelihood,
    on_range,
    with_initial_residual,
    with_residual,
)
from injflow.inference.fixed_size.variational.newton import narrow_gaussian, newton_step
from injflow.inference.fixed_size.variational.svi import fit_by_svi
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.model.density import frozen_log_prob
from injflow.model.prior import Prior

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

    def draw_codes(self, scans: WhitenedBatch, count: int) -> Tensor:
        """`count` codes from each scan's q, by that scan's own random stream: (B, count, n)."""
        return self.q.codes(scans.random("codes", count, self.q.mean.shape[1]))


def fit_posterior(
    prior: Prior, scans: WhitenedBatch, codes: Tensor, settings: ReconstructSettings, *, residual: bool
) -> Fit:
    """Fit q(u) from the codes (B, n): to the model with its `residual`, or else to y ~ N(A G(u), σ²I)."""
    q = narrow_gaussian(prior, codes, _START_WIDTH if residual else 0.1)
    fit = _unfitted(q, settings)
    for number in range(settings.rounds):
        active = (~fit.converged).nonzero()[:, 0]
        if len(active) == 0:
            break
        unsettled = scans[active]
        before = Fit(fit.q[active], fit.elbo[active], fit.converged[active])
        if residual:
            likelihood = with_residual(prior, unsettled, before.q, settings.solver_steps)
        else:
            likelihood = on_range(prior, unsettled, before.q)
        after = _round(prior, unsettled, likelihood, before, number, settings.svi_steps)
        fit.q.mean[active], fit.q.factor[active], fit.elbo[active] = after.q.mean, after.q.factor, after.elbo
        fit.converged[active] = after.converged & likelihood.solved
    return fit


def fit_at_initial_estimates(
    prior: Prior, scans: WhitenedBatch, initial: InitialEstimate, settings: ReconstructSettings
) -> tuple[Fit, Tensor, Draws]:
    """`fit_posterior` for large images. The likelihood is costly there, so it is made once, at the initial estimates.

    Returns the fit, the draws' codes (B, K, n), and the draws, which come from the same solves as the likelihood.
    """
    q = narrow_gaussian(prior, initial.codes, _START_WIDTH)
    likelihood, posterior = with_initial_residual(prior, scans, initial, q, settings.draws, settings.solver_steps)
    fit = _unfitted(q, settings)
    for number in range(settings.rounds):
        fit = _round(prior, scans, likelihood, fit, number, settings.svi_steps)
        if number > 0 and fit.converged.all():
            break
    codes = fit.draw_codes(scans, settings.draws)
    return fit, codes, posterior.draws(q.whiten(codes))


def _unfitted(q: CodeGaussian, settings: ReconstructSettings) -> Fit:
    elbo = q.mean.new_zeros(len(q.mean), settings.rounds * settings.svi_steps)
    return Fit(CodeGaussian(q.mean.clone(), q.factor.clone()), elbo, torch.zeros_like(elbo[:, 0], dtype=torch.bool))


def _round(prior: Prior, scans: WhitenedBatch, likelihood: Likelihood, before: Fit, number: int, steps: int) -> Fit:
    """A Gauss-Newton step, then SVI. An image that had converged, or does not stay finite, is left as it was."""
    flow = prior.flow
    noise = scans.random(f"svi {number}", steps, _PARTICLE_PAIRS, flow.latent_dim).transpose(0, 1)
    start, _ = newton_step(prior, likelihood, frozen_log_prob(flow), before.q.mean)
    q, trace = fit_by_svi(flow, likelihood.log_prob, start, torch.cat([noise, -noise], 2))
    accepted = torch.cat([q.mean, q.factor.flatten(1), trace], 1).isfinite().all(1) & ~before.converged
    later = trace[:, -1:].expand(-1, before.elbo.shape[1] - (number + 1) * steps)
    elbo = torch.cat([before.elbo[:, : number * steps], trace, later], 1)
    mean = q.mean.where(accepted[:, None], before.q.mean)
    factor = q.factor.where(accepted[:, None, None], before.q.factor)
    return Fit(
        CodeGaussian(mean, factor),
        elbo.where(accepted[:, None], before.elbo),
        # The first round sees the likelihood from a rough q, so it cannot be the last.
        before.converged | (accepted & _settled(before.q, q) & (number > 0)),
    )


def _settled(before: CodeGaussian, after: CodeGaussian) -> Tensor:
    return after.whiten(before.mean[:, None]).square().mean((1, 2)).sqrt() < _SETTLED
