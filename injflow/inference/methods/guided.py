"""A posterior from a guide, with nothing fitted to the scan."""

import math

import torch
from torch import Tensor

from injflow.inference.guide import Guide
from injflow.inference.linear.draws import Draws, fluctuations
from injflow.inference.linear.initial import InitialEstimate
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior
from injflow.physics.whitened import WhitenedOperator
from injflow.physics.whitened_scan import WhitenedScan

_ELBO_DRAWS = 2


def moments(
    guide: Guide, operator: WhitenedOperator, initial: InitialEstimate, mean: Tensor
) -> tuple[Tensor, CausalGaussian]:
    """The spread network's reading of the guide's mean (B, d), the initial estimate behind it and the operator."""
    ones = torch.ones_like(mean)
    rows = [mean, 8 * (mean - initial.image), 2 * (initial.image - initial.centre), initial.residual.scale.log() + 2.5]
    rows += [ones * (operator.signal_to_noise.log() - 5) / 4, ones * math.log(operator.count / operator.pixels) / 2]
    return guide.spread([row.view(-1, *operator.shape) for row in rows], initial.residual)


def posterior(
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
