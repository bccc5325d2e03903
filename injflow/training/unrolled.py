"""Fitting an unrolled network on simulated scans, by the log of each image's squared error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from injflow.core.batching import training_batch_size
from injflow.inference.fixed_size.linear.initial import InitialEstimate, InitialEstimator
from injflow.inference.fixed_size.linear.refinement import refine
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.unrolled import UnrolledNetwork
from injflow.training.loop import Objective
from injflow.training.split import Split

_VALIDATION_PIXELS = 2**19
"""It bounds the time of a validation. A round number, not tuned."""
_LEAST_ERROR = 1e-5
"""Added to each mean squared error, so that a blank image's logarithm cannot decide the loss. A round number, with
no recorded tuning."""

Draw = Callable[[np.random.Generator], WhitenedOperator]


@dataclass(frozen=True)
class Simulated:
    """Standardised images (B, d), the operator that scanned them, and the initial estimate from those scans."""

    operator: WhitenedOperator
    truth: Tensor
    initial: InitialEstimate


def simulated(estimator: InitialEstimator, draw: Draw, images: Tensor, seed: int) -> Simulated:
    """A scan of the images (B, C, H, W) by one operator, and the initial estimate from it."""
    operator, truth = draw(np.random.default_rng(seed)), images.flatten(1)
    with torch.no_grad():
        initial = estimator.estimate(operator, operator.simulate(truth, seed))
    return Simulated(operator, truth, initial)


def validation_scans(estimator: InitialEstimator, draw: Draw, data: Split) -> list[Simulated]:
    """Simulated scans of the first validation images. They are the same at every call."""
    count = min(256, max(8, _VALIDATION_PIXELS // data.validation[0].numel()))
    batches = data.validation[:count].split(max(1, min(count // 16, estimator.prior.batch_size)))
    return [simulated(estimator, draw, images, seed) for seed, images in enumerate(batches)]


def objective(
    network: UnrolledNetwork, estimator: InitialEstimator, draw: Draw, data: Split, long_run: bool = False
) -> Objective:
    """The mean over images of log(‖x̂ − x‖²/d + ε), for the network's estimate x̂. It is the PSNR, up to scale."""
    validation = validation_scans(estimator, draw, data)

    def losses(scan: Simulated) -> Tensor:
        errors = refine(network, scan.operator, scan.initial) - scan.truth
        return (errors.square().mean(1) + _LEAST_ERROR).log()

    def loss(indices: Tensor) -> Tensor:
        return losses(simulated(estimator, draw, data.training[indices], torch.initial_seed())).mean()

    def validate() -> float:
        return float(torch.cat([losses(scan) for scan in validation]).mean())

    size = training_batch_size(estimator.prior.image_shape, estimator.prior.device, long_run)
    return Objective(network, loss, validate, len(data.training), size, 4e-3 if long_run else 3e-3, network.kernels())
