"""Replacing what a fixed-size prior holds of the user's images with samples of its own.

Inference tries each operator out on the stored images, for the flag's threshold and the refiner's weight. Plain
samples would mislead it in both, so they are made to resemble the validation images in those respects.
"""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from injflow.inference.fixed_size.held_out import REFINER_DATA_STEPS, held_out_statistics
from injflow.inference.fixed_size.linear.initial import InitialEstimator
from injflow.inference.fixed_size.linear.refinement import refine
from injflow.inference.fixed_size.synthetic import roughness, synthetic_images
from injflow.model.prior import Prior
from injflow.model.unrolled import UnrolledNetwork
from injflow.training.family import Family

_FARTHEST_SAMPLE = 5.0
"""In standard deviations of the codes. A round number, not tuned."""
_CODES = 2048
"""The most that are sampled, since each takes a pass of T0 for every latent dimension. A round number, not tuned."""
_USUAL = 0.9
"""The quantile of the validation images' traits at which the samples' stop. A round number, not tuned."""
_CHOICES = 4
"""Samples drawn for each that is kept. A round number, not tuned."""
_ROUGHENINGS, _NEAR_ENOUGH, _LARGEST_SHORTFALL = 2, 1.1, 4.0
"""They bound the search for a roughness whose thresholds are the validation images'. Round numbers, not tuned."""
_REFINEMENTS = 4
"""On brains whose own weight for the refiner was 0.8, samples gave 0.02 as drawn, 0.4 after one and 0.6 after four."""


def forget_images(prior: Prior) -> None:
    """Replace `codes` and `held_out`. Only a few scores of the validation images shape their stand-ins."""
    # A flow's rare far-flung samples would distort the codes' spread, which inference relies on.
    centre, reach = prior.codes.mean(0), _FARTHEST_SAMPLE * prior.code_spread
    prior.codes = prior.flow.density(torch.randn_like(prior.codes[:_CODES])).clamp(centre - reach, centre + reach)
    estimator, family = InitialEstimator(prior), Family(prior)
    operators = family.sparse_members()

    def thresholds() -> np.ndarray:
        return np.array([held_out_statistics(estimator, operator, False).threshold for operator in operators])

    traits, wanted = _traits(prior, prior.held_out), thresholds()
    # Matched samples of small images set too low a threshold: they flagged 6% of Fashion-MNIST, and plain ones none.
    prior.held_out = _matched(estimator, family, traits) if prior.is_large else synthetic_images(prior, traits[:, 0])
    # Real images now and then mislead the first guess, and samples do not. Rougher samples make up for that.
    for _ in range(_ROUGHENINGS):
        if (shortfall := float((wanted / thresholds()).max())) < _NEAR_ENOUGH:
            break
        prior.held_out.copy_(_roughened(prior, prior.held_out, min(shortfall, _LARGEST_SHORTFALL) ** 0.5))


def _matched(estimator: InitialEstimator, family: Family, traits: Tensor) -> Tensor:
    """Samples near the rows of `traits`. Where there is a refiner, they have passed through it."""
    # The roughest real images are so in a few pixels. A sample that is as rough all over would score far higher.
    prior, traits = estimator.prior, traits.minimum(traits.cpu().quantile(_USUAL, 0).to(traits))
    samples = _clipped(prior, synthetic_images(prior, traits[:, 0].repeat(_CHOICES)))
    distances = torch.cdist(traits.cpu().log(), _traits(prior, samples).cpu().log()).nan_to_num(1e6, 1e6)
    samples = samples[torch.tensor(linear_sum_assignment(distances.numpy())[1], device=prior.device)]
    if prior.refiner is not None:
        samples = _refined(estimator, prior.refiner, family, samples)
    factors = (traits[:, 0] / roughness(prior, samples)).nan_to_num(1, 1)
    return _roughened(prior, samples, factors.view(-1, 1, 1, 1))


def _roughened(prior: Prior, images: Tensor, factor: Tensor | float) -> Tensor:
    means = prior.conditional(prior.encode(images))[0].view_as(images)
    return means + factor * (images - means)


def _traits(prior: Prior, images: Tensor) -> Tensor:
    """What makes up an image's anomaly score, (B, 2): the root mean square of its residual, and of its latent."""
    latent = prior.flow.density.pseudo_inverse(prior.encode(images))
    return torch.stack([roughness(prior, images), latent.square().mean(1).sqrt()], 1)


def _refined(estimator: InitialEstimator, refiner: UnrolledNetwork, family: Family, images: Tensor) -> Tensor:
    """The images, scanned and restored a few times. A Gaussian sample has none of the edges that a refiner restores."""
    prior, rng = estimator.prior, np.random.default_rng(0)
    for seed in range(_REFINEMENTS):
        operator, parts = family.draw(rng), []
        for part in images.split(prior.batch_size):
            initial = estimator.estimate(operator, operator.simulate(part.flatten(1), seed))
            parts.append(refine(refiner, operator, initial, REFINER_DATA_STEPS).view_as(part))
        images = _clipped(prior, torch.cat(parts))
    return images


def _clipped(prior: Prior, images: Tensor) -> Tensor:
    return prior.flow.standardise(prior.clip(prior.flow.to_units(images)))
