"""What the prior's held-out images say about one operator: a threshold for the flag, and the refiner's weight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.batching import batch_size
from injflow.inference.fixed_size.linear.initial import InitialEstimate, InitialEstimator
from injflow.inference.fixed_size.linear.refinement import refine_both_ways
from injflow.inference.fixed_size.synthetic import held_out_images
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator

_DEVIATIONS = 3.0
"""The threshold lies this many standard deviations above the held-out images' mean log score, or at their highest
score if that is more. The usual three-sigma rule."""
_LEAST_SCORE = 1e-12
_LEAST_SPREAD = 0.1
"""A floor on the log score's standard deviation. Images of a few subjects vary less than new subjects will."""
_NARROWING_EXPONENT = 0.6
"""Draws that share one S are a little narrow to begin with, so they shrink by only this power of the error's ratio."""
_LEAST_BATCH = 8
"""Batches are the same on every device, since each has a seed of its own."""
_SCORED_PIXELS, _REFINED_PIXELS = 2**20, 2**19
"""How much of the held-out images is scanned, and how much the refiner is tried on: all 40 at 64×64, and 16 and 8 at
256×256. Round numbers that bound the time."""
REFINER_DATA_STEPS = 30
"""The most conjugate-gradient steps in each of the refiner's data-consistency steps at inference. A round number,
with no recorded tuning."""


@dataclass(frozen=True)
class HeldOutStatistics:
    """What simulated scans of the held-out images show for one operator and noise level."""

    threshold: float
    """The anomaly score above which a scan is flagged."""
    refiner_weight: float = 0.0
    """The refiner's weight in the mean: the best on the held-out images, so 0 for an operator that it cannot handle."""
    narrowing: float = 1.0
    """A factor on the draws' spread, for the error that the refiner removes."""


def anomaly_score(
    estimator: InitialEstimator, operator: WhitenedOperator, data: Tensor, initial: InitialEstimate
) -> Tensor:
    """(‖A x − y‖² + ‖W(x − μ)‖² + ‖z‖²)/m at the initial estimate x, for data (B, M) with m measurements: (B,).

    μ and W are the mean and the whitening of x given its code, and z is that code's latent. The sum is −2 log p(y, x,
    z) but for volume terms, and the score is near 1 where the model holds.
    """
    latent = estimator.prior.flow.density.pseudo_inverse(initial.codes)
    misfit = operator.forward(initial.image) - data
    innovations = initial.residual.whiten(initial.image - initial.centre)
    energy = torch.cat([misfit, innovations, latent], 1).square().sum(1)
    return energy.nan_to_num(torch.inf, torch.inf) / operator.counts


def flag_threshold(scores: Tensor) -> float:
    """The score above which a scan is flagged, from those of the trial images.

    A trial that failed says nothing of normal scans. If nearly all did, every scan is flagged.
    """
    log_scores = scores[scores.isfinite()].clamp(min=_LEAST_SCORE).log()
    if len(log_scores) < 2:
        return _LEAST_SCORE
    three_sigma = log_scores.mean() + _DEVIATIONS * log_scores.std().clamp(min=_LEAST_SPREAD)
    return float(log_scores.max().maximum(three_sigma).exp())


def held_out_statistics(estimator: InitialEstimator, operator: WhitenedOperator, refined: bool) -> HeldOutStatistics:
    """Simulate scans of the held-out images, and reconstruct them. The refiner is tried only if `refined`.

    Its weight w minimises the mean of ‖e − w c‖²/‖e‖², for the initial estimate's error e and the refiner's change c.
    """
    prior = estimator.prior
    size = max(batch_size(operator.shape, torch.device("cpu")), _LEAST_BATCH)
    images = held_out_images(prior).flatten(1)
    count = min(len(images), max(_SCORED_PIXELS // operator.pixels, 2 * _LEAST_BATCH))
    images = images[torch.arange(count, device=images.device) * len(images) // count]
    scores, products = [], []
    for number, truth in enumerate(images.split(size)):
        data = operator.simulate(truth, number)
        initial = estimator.estimate(operator, data)
        scores.append(anomaly_score(estimator, operator, data, initial))
        if refined and prior.refiner is not None and number * size * operator.pixels < _REFINED_PIXELS:
            error = truth - initial.image
            change = refine_both_ways(prior.refiner, estimator, operator, initial, REFINER_DATA_STEPS) - initial.image
            products.append(torch.stack([change * error, change.square()], 1).sum(2) / error.square().sum(1)[:, None])
    threshold = flag_threshold(torch.cat(scores).cpu())
    if not products:
        return HeldOutStatistics(threshold)
    cross, power = torch.cat(products).mean(0)
    refiner_weight = (cross / power).nan_to_num(0).clamp(0, 1)
    error_left = (1 - 2 * refiner_weight * cross + refiner_weight**2 * power).nan_to_num(1).clamp(0, 1).sqrt()
    return HeldOutStatistics(threshold, float(refiner_weight), float(error_left**_NARROWING_EXPONENT))
