"""`csgm`: compressed sensing with a generative model (Bora et al., 2017): a search over z from random starts."""

import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.setup import Setup, in_chunks
from injflow.inference.fixed_size.start import first_pass, flagged
from injflow.inference.fixed_size.summary import point_estimate
from injflow.inference.fixed_size.variational.likelihood import squared_errors
from injflow.inference.fixed_size.variational.search import descend, prior_weight, settled
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch

_RESTARTS = 2
"""Random starts for each scan. Each costs a whole search. A round number, not tuned."""
_LEARNING_RATE = 0.2
"""Adam's, in units of z. A round number, not tuned."""
_START_SPREAD = 0.3
"""The starts' standard deviation. Below 1, they avoid the flow's tails. A round number, not tuned."""


def reconstruct(prior: Prior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """F(z) at the z that minimises ‖A F(z) − y‖²/σ² + λ‖z‖², with no uncertainty."""
    return in_chunks(solve, prior, scans, settings)


def solve(setup: Setup, scans: WhitenedBatch, settings: ReconstructSettings) -> Posterior:
    """`reconstruct`, for whitened scans."""
    start = first_pass(setup, scans)
    codes, converged = search(setup.prior, scans, settings.csgm_steps)
    return flagged(point_estimate(setup.prior, scans, codes, converged, settings.level), start)


def search(prior: Prior, scans: WhitenedBatch, steps: int) -> tuple[Tensor, Tensor]:
    """Minimise ‖A F(z) − y‖²/σ² + λ‖z‖², and keep the restart that fits y best. Returns codes, and which settled."""
    n = prior.flow.latent_dim
    misfit = squared_errors(prior, scans, prior.codes.mean(0).expand(len(scans), -1))

    def codes_of(z: Tensor) -> Tensor:
        return prior.flow.density(z.reshape(-1, n)).view_as(z)

    def loss(z: Tensor) -> Tensor:
        errors = misfit(codes_of(z))
        return (errors / prior_weight(prior, scans, errors) + z.square().sum(2)) / 2

    def log_prior(codes: Tensor) -> Tensor:
        return -prior.flow.density.pseudo_inverse(codes.reshape(-1, n)).view_as(codes).square().sum(2) / 2

    starts = _START_SPREAD * scans.random("csgm", _RESTARTS, n)
    restarts = codes_of(descend(loss, starts, steps, _LEARNING_RATE))
    best = misfit(restarts).nan_to_num(torch.inf).argmin(1)
    codes = restarts.take_along_dim(best[:, None, None], 1)[:, 0]
    return codes, settled(prior, scans, codes, log_prior)
