"""What the networks make of each scan before anything is fitted to it. Every method of this prior begins here."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.held_out import REFINER_DATA_STEPS, anomaly_score
from injflow.inference.fixed_size.linear.initial import InitialEstimate
from injflow.inference.fixed_size.linear.refinement import refine_both_ways
from injflow.inference.fixed_size.setup import Setup
from injflow.inference.fixed_size.variational.search import project
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch

_MOST_MISFIT = 2.0
"""A network's misfit may be this many times the initial estimate's, or the noise's. A round number, with no recorded
tuning."""
_NETWORK_ERROR = 0.02
"""The error, in standardised units, that a network is allowed on a noiseless scan. A round number, with no recorded
tuning."""


@dataclass(frozen=True)
class Start:
    """B scans, with their initial estimates, and what the held-out images say of their protocols."""

    scans: WhitenedBatch
    initial: InitialEstimate
    refined: Tensor
    """The guide's or the refiner's mean (B, d). Where neither is used, the initial estimate."""
    score: Tensor
    """The anomaly score over its threshold (B,). Above 1, the scan is flagged."""
    refiner_weight: Tensor
    narrowing: Tensor
    """(B,), as in `HeldOutStatistics`."""

    def fits_the_data(self, images: Tensor) -> Tensor:
        """Whether each image (B, d) is consistent with its data. A network can go astray on an unfamiliar scan."""
        operator = self.scans.operator
        noise = operator.counts * (1 + _NETWORK_ERROR**2 * operator.signal_to_noise)
        errors, initial_errors = self.scans.errors(torch.stack([images, self.initial.image], 1)).unbind(1)
        return errors <= _MOST_MISFIT**2 * initial_errors.maximum(noise)


def first_pass(setup: Setup, scans: WhitenedBatch, with_refiner: bool = False) -> Start:
    """Make each scan's initial estimate and anomaly score, and run the guide or, `with_refiner`, the refiner."""
    estimator, refiner, operator = setup.estimator, setup.prior.refiner, scans.operator
    statistics = [setup.statistics(single, with_refiner) for single in operator.stand_ins or operator.singles]
    table = scans.data.new_tensor([(row.threshold, row.refiner_weight, row.narrowing) for row in statistics])
    threshold, refiner_weight, narrowing = table.expand(len(scans), -1).unbind(1)
    initial = estimator.estimate(operator, scans.data)
    score = (anomaly_score(estimator, operator, scans.data, initial) / threshold).clamp(max=1e30)
    if setup.guide is not None:
        refined = refine_both_ways(setup.guide.mean, estimator, operator, initial)
    elif refiner is not None and any(row.refiner_weight > 0 for row in statistics):
        refined = refine_both_ways(refiner, estimator, operator, initial, REFINER_DATA_STEPS)
    else:
        refined = initial.image
    return Start(scans, initial, refined, score, refiner_weight, narrowing)


def range_projection(setup: Setup, start: Start, settings: ReconstructSettings) -> tuple[Tensor, Tensor]:
    """The codes (B, n) whose images best explain the scans, and which searches stayed finite (B,)."""
    codes = start.initial.codes if setup.prior.is_large else setup.stored_codes.best(start.scans)
    return project(setup.prior, start.scans, codes, settings.projection_steps)


def flagged(posterior: Posterior, start: Start) -> Posterior:
    """The posterior with each scan's out-of-distribution score and flag."""
    return replace(posterior, ood_score=start.score, out_of_distribution=start.score > 1)
