"""What the networks make of each scan before anything is fitted to it. Every method of this prior begins here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice

import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.held_out import REFINER_DATA_STEPS, HeldOutStatistics, anomaly_score
from injflow.inference.fixed_size.setup import Setup
from injflow.inference.linear.initial import InitialEstimate
from injflow.inference.linear.refinement import refine_both_ways
from injflow.inference.variational.search import project
from injflow.physics.whitened_scan import WhitenedScan

_MOST_MISFIT = 2.0
"""A network's misfit may be this many times the initial estimate's, or the noise's. A round number, with no recorded
tuning."""
_NETWORK_ERROR = 0.02
"""The error, in standardised units, that a network is allowed on a noiseless scan. A round number, with no recorded
tuning."""


@dataclass(frozen=True)
class Start:
    """One scan, with its initial estimate, and what the held-out images say of its operator."""

    scan: WhitenedScan
    initial: InitialEstimate
    statistics: HeldOutStatistics
    score: float
    """The anomaly score over its threshold. Above 1, the scan is flagged."""
    refined: Tensor
    """The guide's or the refiner's mean (1, d). Where neither is used, the initial estimate."""

    def fits_the_data(self, image: Tensor) -> bool:
        """Whether an image (1, d) is consistent with the data. A network can go astray on an unfamiliar scan."""
        operator = self.scan.operator
        noise = operator.count * (1 + _NETWORK_ERROR**2 * operator.signal_to_noise)
        return bool(self.scan.errors(image) <= _MOST_MISFIT**2 * self.scan.errors(self.initial.image).maximum(noise))


def first_pass(setup: Setup, scans: list[WhitenedScan], with_refiner: bool = False) -> list[Start]:
    """The start of each scan. Scans by one operator go through the networks together, which takes half the time."""
    return list(_starts(setup, scans, with_refiner))


def _starts(setup: Setup, scans: list[WhitenedScan], with_refiner: bool) -> Iterator[Start]:
    estimator, refiner = setup.estimator, setup.prior.refiner
    for operator, same in groupby(scans, lambda scan: scan.operator):
        statistics = setup.statistics(operator, with_refiner)
        while batch := list(islice(same, operator.batch_size)):
            data = torch.stack([scan.data for scan in batch])
            initial = estimator.estimate(operator, data)
            scores = (anomaly_score(estimator, operator, data, initial) / statistics.threshold).clamp(max=1e30)
            if setup.guide is not None:
                refined = refine_both_ways(setup.guide.mean, estimator, operator, initial)
            elif refiner is not None and statistics.refiner_weight > 0:
                refined = refine_both_ways(refiner, estimator, operator, initial, REFINER_DATA_STEPS)
            else:
                refined = initial.image
            for row, (scan, score) in enumerate(zip(batch, scores.tolist(), strict=True)):
                yield Start(scan, initial[row : row + 1], statistics, score, refined[row : row + 1])


def range_projection(setup: Setup, starts: list[Start], settings: ReconstructSettings) -> tuple[Tensor, Tensor]:
    """The codes (B, n) whose images best explain the scans, and which searches stayed finite (B,)."""
    if setup.prior.is_large:
        codes = torch.cat([start.initial.codes for start in starts])
    else:
        codes = torch.stack([setup.stored_codes.best(start.scan) for start in starts])
    return project(setup.prior, [start.scan for start in starts], codes, settings.projection_steps)


def flagged(posterior: Posterior, starts: list[Start]) -> Posterior:
    """The posterior with each scan's out-of-distribution score and flag."""
    scores = posterior.misfit.new_tensor([start.score for start in starts])
    return replace(posterior, ood_score=scores, out_of_distribution=scores > 1)
