"""Fitting a guide's spread network to the errors of its mean, by maximum likelihood."""

import torch
from torch import Tensor

from injflow.core.batching import training_batch_size
from injflow.inference.fixed_size.linear.draws import fluctuations
from injflow.inference.fixed_size.linear.initial import InitialEstimator
from injflow.inference.fixed_size.linear.refinement import refine_both_ways
from injflow.inference.guide import Guide
from injflow.inference.methods.guided import moments
from injflow.training.loop import Objective
from injflow.training.split import Split
from injflow.training.unrolled import Draw, Simulated, simulated, validation_scans

_SOLVER_STEPS = 300
"""The most conjugate-gradient steps for a draw. A round number, not tuned."""


def objective(guide: Guide, estimator: InitialEstimator, draw: Draw, data: Split) -> Objective:
    """The loss has two parts: each pixel's own likelihood, and that of the whole error under N(0, (WᵀW + AᵀA)⁻¹).

    The second's log-determinant is out of reach, but its gradient is that of ‖W e′‖²/2 for a draw e′ of the same
    Gaussian. So only the first part can be validated.
    """
    validation = [(scan, _mean(guide, estimator, scan)) for scan in validation_scans(estimator, draw, data)]

    def loss(indices: Tensor) -> Tensor:
        scan = simulated(estimator, draw, data.training[indices], torch.initial_seed())
        mean = _mean(guide, estimator, scan)
        std, residual = moments(guide, scan.operator, scan.initial, mean)
        with torch.no_grad():
            drawn = fluctuations(scan.operator, residual, torch.initial_seed() + 1, len(mean), _SOLVER_STEPS).value
        real, imagined = residual.whiten(torch.stack([scan.truth - mean, drawn])).square().mean((1, 2))
        return _pixel_loss(scan.truth - mean, std) + (real - imagined) / 2

    def validate() -> float:
        spreads = (
            (scan.truth - mean, moments(guide, scan.operator, scan.initial, mean)[0]) for scan, mean in validation
        )
        return float(torch.stack([_pixel_loss(*pair) for pair in spreads]).mean())

    size = training_batch_size(guide.image_shape, estimator.prior.device)
    return Objective(guide.spread, loss, validate, len(data.training), size, 3e-3, guide.spread.stage.kernels())


def finish(guide: Guide, estimator: InitialEstimator, draw: Draw, data: Split) -> None:
    """Scale the standard deviation to the validation images' errors, and the draws to that standard deviation."""
    sums = torch.zeros(3).to(guide.spread.widening)
    for number, scan in enumerate(validation_scans(estimator, draw, data)):
        mean = _mean(guide, estimator, scan)
        std, residual = moments(guide, scan.operator, scan.initial, mean)
        drawn = fluctuations(scan.operator, residual, number, len(mean), _SOLVER_STEPS).value
        # Weights of one standard deviation keep an empty background from deciding, and a few edges too.
        sums += torch.stack([((scan.truth - mean).square() / std).sum(), (drawn.square() / std).sum(), std.sum()])
    guide.spread.widening.copy_((sums[0] / sums[1:].flip(0)).sqrt())


@torch.no_grad()
def _mean(guide: Guide, estimator: InitialEstimator, scan: Simulated) -> Tensor:
    return refine_both_ways(guide.mean, estimator, scan.operator, scan.initial)


def _pixel_loss(error: Tensor, std: Tensor) -> Tensor:
    return ((error / std).square() / 2 + std.log()).mean()
