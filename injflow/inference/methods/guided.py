"""`full` with a guide: the posterior from networks trained for one protocol, with nothing fitted to the scan."""

import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.verdict import FALLBACK
from injflow.inference.fixed_size.linear import fallback
from injflow.inference.fixed_size.linear.draws import Draws, fluctuations
from injflow.inference.fixed_size.linear.initial import InitialEstimate
from injflow.inference.fixed_size.setup import Setup, in_chunks
from injflow.inference.fixed_size.start import first_pass, flagged
from injflow.inference.fixed_size.summary import summarise
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.inference.guide import Guide, GuidedPrior
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch

_ELBO_DRAWS = 2
"""The ELBO is only reported, and each draw for it costs a pass of the residual network."""
_FACTOR_IMAGES = 48
"""What a scan's Cholesky factor counts for, in images, when a CPU's group of scans is sized."""


def reconstruct(prior: GuidedPrior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """The guide gives each scan's mean and spread in one pass, and the draws take one linear solve.

    A scan far from the prior's images gets the fallback's smooth posterior.
    """
    return in_chunks(solve, prior, scans, settings)


def solve(setup: Setup, scans: WhitenedBatch, settings: ReconstructSettings) -> Posterior:
    """`reconstruct`, for whitened scans."""
    assert setup.guide is not None
    prior, operator = setup.prior, scans.operator
    start = first_pass(setup, scans)
    std, residual = moments(setup.guide, operator, start.initial, start.refined)
    std_widening, draw_widening = setup.guide.spread.widening

    def errors(rows: slice) -> tuple[Tensor, ...]:
        seeds = scans.seeds("draws")[rows]
        solution = fluctuations(operator[rows], residual[rows], seeds, settings.draws, settings.solver_steps)
        return solution.value.unflatten(0, (-1, settings.draws)), solution.met.view(-1, settings.draws).all(1)

    error, solved = scans.in_groups(errors, settings.draws + _FACTOR_IMAGES)
    images = torch.addcmul(start.refined[:, None], draw_widening, error)
    drawn = Draws(images, start.refined, (std_widening * std).square(), solved)
    elbo = _elbo(prior, scans, images[:, :_ELBO_DRAWS], residual)
    fallen_back = fallback.replace_where_better(setup.estimator, scans, start.score, drawn, settings.solver_steps)
    posterior = summarise(
        prior,
        scans,
        drawn,
        settings.level,
        codes=prior.encode(drawn.images.view(-1, *prior.image_shape)).unflatten(0, (-1, settings.draws)),
        projection=prior.encode(drawn.mean.view(-1, *prior.image_shape)),
        elbo=elbo[:, None],
        fitted=start.fits_the_data(drawn.mean),
        estimator=tuple(FALLBACK if index in fallen_back else "guided" for index in range(len(scans))),
    )
    return flagged(posterior, start)


def moments(
    guide: Guide, operator: WhitenedOperator, initial: InitialEstimate, mean: Tensor
) -> tuple[Tensor, CausalGaussian]:
    """Each pixel's standard deviation (B, d), and the S for which the error of the mean is N(0, (S⁻¹ + AᵀA)⁻¹).

    The spread network reads the guide's mean (B, d), the initial estimate behind it, and the operator's signal-to-noise
    ratio and share of measurements. The factors and offsets bring those inputs to order one.
    """
    ones = torch.ones_like(mean)
    rows = [mean, 8 * (mean - initial.image), 2 * (initial.image - initial.centre), initial.residual.scale.log() + 2.5]
    levels = (operator.signal_to_noise.log() - 5) / 4, (operator.counts.to(mean) / operator.pixels).log() / 2
    rows += [ones * level[:, None] for level in levels]
    return guide.spread([row.view(-1, *operator.shape) for row in rows], initial.residual)


def _elbo(prior: Prior, scans: WhitenedBatch, images: Tensor, residual: CausalGaussian) -> Tensor:
    """Up to a constant. Each draw's own code stands for u, and the entropy is bounded by the precision's diagonal."""
    rows = images.flatten(0, 1)
    codes = prior.encode(rows.view(-1, *prior.image_shape))
    centre, conditional = prior.conditional(codes)
    log_prior = (conditional.log_prob(rows - centre) + prior.flow.code_log_prob(codes)).view(images.shape[:2])
    entropy = -(residual.precision_diagonal() + scans.operator.gram_diagonal).log().sum(1) / 2
    return (log_prior - scans.errors(images) / 2).mean(1) + entropy
