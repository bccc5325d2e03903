"""Samples of the whole model, for a prior that keeps none of its held-out images."""

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import SmallProgress, conjugate_gradients
from injflow.core.noise_table import normal_numbers
from injflow.model.prior import Prior

_ENOUGH = 8
"""With fewer held-out images, their spread says too little to set a threshold. A round number, not tuned."""
_USUAL_ROUGHNESS = 0.9, 1.5
"""The range given to the samples, whose own roughness is 1. Round numbers, with no recorded tuning."""


def roughness(prior: Prior, images: Tensor) -> Tensor:
    """The root mean square of each standardised image's whitened residual. The model's own samples give 1."""
    centre, residual = prior.conditional(prior.encode(images))
    return residual.whiten(images.flatten(1) - centre).square().mean(1).sqrt()


def synthetic_images(prior: Prior, roughnesses: Tensor) -> Tensor:
    """A standardised image around each of the first codes, with its residual scaled to the given roughness.

    Real images vary far more in roughness than samples do, so plain samples would set too low a threshold.
    """
    codes = prior.codes[torch.arange(len(roughnesses), device=prior.device) % len(prior.codes)]
    centre, residual = prior.conditional(codes)
    white, damping = normal_numbers(0, (2, *centre.shape), centre)

    def precision(x: Tensor) -> Tensor:
        # The added identity keeps a sample no wider than the images themselves, whatever Φ is.
        return residual.whiten_transposed(residual.whiten(x)) + x

    rhs = residual.whiten_transposed(white) + damping
    preconditioner = 1 / (residual.precision_diagonal() + 1)
    sample = conjugate_gradients(precision, rhs, SmallProgress(1.0), 200, preconditioner).value
    return (centre + roughnesses[:, None] * sample).view(-1, *prior.image_shape)


def held_out_images(prior: Prior) -> Tensor:
    """The prior's stored held-out images, standardised. If it has too few, synthetic ones are added."""
    if len(prior.held_out) >= _ENOUGH:
        return prior.held_out
    roughnesses = torch.linspace(*_USUAL_ROUGHNESS, 2 * _ENOUGH).to(prior.held_out)
    return torch.cat([prior.held_out, synthetic_images(prior, roughnesses)])
