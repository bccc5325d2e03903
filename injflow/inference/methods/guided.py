"""`full` with a guide: the posterior from networks trained for one protocol, with nothing fitted to the scan."""

import math

import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.verdict import FALLBACK
from injflow.inference.fixed_size.setup import Setup, in_chunks
from injflow.inference.fixed_size.start import first_pass, flagged
from injflow.inference.fixed_size.summary import ScanDraws, summarise
from injflow.inference.guide import Guide, GuidedPrior
from injflow.inference.linear import fallback
from injflow.inference.linear.draws import Draws, fluctuations
from injflow.inference.linear.initial import InitialEstimate
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator
from injflow.physics.whitened_scan import WhitenedScan

_ELBO_DRAWS = 2
"""The ELBO is only reported, and each draw for it costs a pass of the residual network."""


def reconstruct(prior: GuidedPrior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """The guide gives each scan's mean and spread in one pass, and the draws take one linear solve.

    A scan far from the prior's images gets the fallback's smooth posterior.
    """
    return in_chunks(solve, prior, scans, settings)


def solve(setup: Setup, scans: list[WhitenedScan], settings: ReconstructSettings) -> Posterior:
    """`reconstruct`, for whitened scans."""
    assert setup.guide is not None
    prior, starts, outcomes = setup.prior, first_pass(setup, scans), []
    for start in starts:
        scan, effort = start.scan, (settings.draws, settings.solver_steps)
        drawn, elbo = _draws(prior, setup.guide, scan, start.initial, start.refined, *effort)
        estimator = "guided"
        if fallback.is_better(setup.estimator, scan, start.score, settings.solver_steps):
            drawn, estimator = fallback.smooth_posterior(scan, *effort), FALLBACK
        codes, projection = (prior.encode(rows.view(-1, *prior.image_shape)) for rows in (drawn.images, drawn.mean))
        fitted = start.fits_the_data(drawn.mean[None])
        outcomes.append(ScanDraws(drawn, codes, projection[0], elbo[None], fitted, estimator))
    return flagged(summarise(prior, scans, outcomes, settings.level), starts)


def moments(
    guide: Guide, operator: WhitenedOperator, initial: InitialEstimate, mean: Tensor
) -> tuple[Tensor, CausalGaussian]:
    """Each pixel's standard deviation (B, d), and the S for which the error of the mean is N(0, (S⁻¹ + AᵀA)⁻¹).

    The spread network reads the guide's mean (B, d), the initial estimate behind it, and the operator's signal-to-noise
    ratio and share of measurements. The factors and offsets bring those inputs to order one.
    """
    ones = torch.ones_like(mean)
    rows = [mean, 8 * (mean - initial.image), 2 * (initial.image - initial.centre), initial.residual.scale.log() + 2.5]
    rows += [ones * (operator.signal_to_noise.log() - 5) / 4, ones * math.log(operator.count / operator.pixels) / 2]
    return guide.spread([row.view(-1, *operator.shape) for row in rows], initial.residual)


def _draws(
    prior: Prior, guide: Guide, scan: WhitenedScan, initial: InitialEstimate, mean: Tensor, count: int, steps: int
) -> tuple[Draws, Tensor]:
    """`count` draws around the guide's mean (1, d), and the ELBO of the Gaussian that they come from."""
    operator, (std_widening, draw_widening) = scan.operator, guide.spread.widening
    std, residual = moments(guide, operator, initial, mean)
    errors = fluctuations(operator, residual, scan.seed("draws"), count, steps)
    images = mean + draw_widening * errors.value
    draws = Draws(images, mean[0], (std_widening * std[0]).square(), errors.converged)
    return draws, _elbo(prior, scan, images[:_ELBO_DRAWS], residual)


def _elbo(prior: Prior, scan: WhitenedScan, images: Tensor, residual: CausalGaussian) -> Tensor:
    """Up to a constant. Each draw's own code stands for u, and the entropy is bounded by the precision's diagonal."""
    codes = prior.encode(images.view(-1, *prior.image_shape))
    centre, around = prior.conditional(codes)
    log_joint = around.log_prob(images - centre) + prior.flow.code_log_prob(codes) - scan.errors(images) / 2
    return log_joint.mean() - (residual.precision_diagonal() + scan.operator.normal_diagonal).log().sum() / 2
