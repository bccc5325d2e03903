"""Fitting q(u) in rounds. Each round renews the likelihood around the guide, then runs SVI."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.inference.guide import Guide
from injflow.inference.likelihood import Likelihood, on_range, with_residual
from injflow.inference.newton import narrow_guide, newton_step
from injflow.inference.scan import Scan
from injflow.inference.svi import fit_guide
from injflow.model.prior import Prior
from injflow.settings import ReconstructSettings

_PARTICLE_PAIRS = 2
_SETTLED = 0.4
"""A round that moves the mean by less than this many posterior standard deviations (rms) is the last."""


@dataclass(frozen=True)
class Fit:
    """`elbo` is (B, rounds × steps). An image that needed fewer rounds repeats its last value."""

    guide: Guide
    elbo: Tensor
    converged: Tensor


def fit_posterior(prior: Prior, scans: list[Scan], codes: Tensor, settings: ReconstructSettings) -> Fit:
    flow, steps = prior.flow, settings.svi_steps
    guide = narrow_guide(prior, codes, 0.3 if settings.method == "full" else 0.1)
    mean, factor = guide.mean.clone(), guide.factor.clone()
    elbo = codes.new_zeros(len(scans), settings.rounds * steps)
    converged = torch.zeros(len(scans), dtype=torch.bool, device=codes.device)
    for number in range(settings.rounds):
        active = (~converged).nonzero()[:, 0]
        if len(active) == 0:
            break
        own = [scans[index] for index in active.tolist()]
        before = Guide(mean[active], factor[active])
        likelihood = _likelihood(prior, own, before, settings)
        noise = torch.stack([scan.random(f"svi {number}", steps, _PARTICLE_PAIRS, flow.latent_dim) for scan in own], 1)
        start, _ = newton_step(prior, likelihood, flow.code_log_prob, before.mean)
        after, trace = fit_guide(flow, likelihood.log_prob, start, torch.cat([noise, -noise], 2))

        finite = after.mean.isfinite().all(1) & after.factor.isfinite().flatten(1).all(1) & trace.isfinite().all(1)
        moved = after.whiten(before.mean[:, None]).square().mean((1, 2)).sqrt()
        kept = active[finite]
        mean[kept], factor[kept] = after.mean[finite], after.factor[finite]
        elbo[kept, number * steps :] = trace[finite, -1:]
        elbo[kept, number * steps : (number + 1) * steps] = trace[finite]
        # The first round sees the likelihood from a guessed guide, so it cannot be the last.
        converged[active] = finite & likelihood.solved & (moved < _SETTLED) & (number > 0)
    return Fit(Guide(mean, factor), elbo, converged)


def _likelihood(prior: Prior, scans: list[Scan], guide: Guide, settings: ReconstructSettings) -> Likelihood:
    if settings.method == "range":
        return on_range(prior, scans, guide)
    return with_residual(prior, scans, guide, settings.solver_steps)
