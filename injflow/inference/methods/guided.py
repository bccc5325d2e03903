"""A posterior from a guide, with nothing fitted to the scan."""

import math

import torch
from torch import Tensor

from injflow.inference.guide import Guide
from injflow.inference.linear.draws import Draws, fluctuations
from injflow.inference.linear.initial import Guess
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior
from injflow.physics.whitened import Instrument
from injflow.physics.whitened_scan import Scan

_ELBO_DRAWS = 2


def moments(guide: Guide, instrument: Instrument, guess: Guess, mean: Tensor) -> tuple[Tensor, CausalGaussian]:
    """The spread network's reading of the guide's mean (B, d), the guess behind it and the instrument."""
    ones = torch.ones_like(mean)
    rows = [mean, 8 * (mean - guess.image), 2 * (guess.image - guess.centre), guess.residual.scale.log() + 2.5]
    rows += [ones * (instrument.sensitivity.log() - 5) / 4, ones * math.log(instrument.count / instrument.pixels) / 2]
    return guide.spread([row.view(-1, *instrument.shape) for row in rows], guess.residual)


def posterior(
    prior: Prior, guide: Guide, scan: Scan, guess: Guess, mean: Tensor, count: int, steps: int
) -> tuple[Draws, Tensor]:
    """`count` draws around the guide's mean (1, d), and the ELBO of the Gaussian that they come from."""
    instrument, (std_widening, draw_widening) = scan.instrument, guide.spread.widening
    std, residual = moments(guide, instrument, guess, mean)
    errors = fluctuations(instrument, residual, scan.seed("draws"), count, steps)
    images = mean + draw_widening * errors.value
    draws = Draws(images, mean[0], (std_widening * std[0]).square(), errors.converged)
    return draws, _elbo(prior, scan, images[:_ELBO_DRAWS], residual)


def _elbo(prior: Prior, scan: Scan, images: Tensor, residual: CausalGaussian) -> Tensor:
    """Up to a constant. Each draw's own code stands for u, and the entropy is bounded by the precision's diagonal."""
    codes = prior.encode(images.view(-1, *prior.image_shape))
    centre, around = prior.conditional(codes)
    log_joint = around.log_prob(images - centre) + prior.flow.code_log_prob(codes) - scan.errors(images) / 2
    return log_joint.mean() - (residual.precision_diagonal() + scan.instrument.normal_diagonal).log().sum() / 2
