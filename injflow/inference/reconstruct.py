"""Reconstruction of many images, a chunk at a time, by the method that the settings name."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import groupby, islice

import torch
from torch import Tensor

from injflow.core.arrays import Shape
from injflow.core.posterior import Result
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size import summary as results
from injflow.inference.fixed_size.held_out import (
    REFINER_DATA_STEPS,
    HeldOutStatistics,
    anomaly_score,
    held_out_statistics,
)
from injflow.inference.fixed_size.summary import Outcome
from injflow.inference.fixed_size.whitening import Arrival, Intake, Problem
from injflow.inference.guide import Guide
from injflow.inference.linear import draws, fallback
from injflow.inference.linear.draws import Draws
from injflow.inference.linear.initial import InitialEstimate, InitialEstimator
from injflow.inference.linear.refinement import refine_both_ways
from injflow.inference.methods import csgm
from injflow.inference.methods import guided as amortised
from injflow.inference.variational.fit import fit_at_initial_estimates, fit_posterior
from injflow.inference.variational.search import StoredCodes, project, settled
from injflow.model.prior import Prior
from injflow.physics.adapters import flat, naive_reconstruction
from injflow.physics.whitened import WhitenedOperator
from injflow.physics.whitened_scan import WhitenedScan

_MAX_IMAGES_AT_ONCE = 32
_MAX_DRAWN_PIXELS_AT_ONCE = 2**24
_OPERATORS_KEPT = 64
_MOST_MISFIT = 2.0
_NETWORK_ERROR = 0.02


@dataclass(frozen=True)
class _Start:
    """What the networks make of one scan, before anything is fitted to it."""

    scan: WhitenedScan
    initial: InitialEstimate
    reference: HeldOutStatistics
    score: float
    refined: Tensor
    """The guide's or the refiner's mean (1, d). Where neither is used, the initial estimate."""


class Reconstructor:
    """A prior, and perhaps a guide, with what has been worked out about the operators met so far."""

    def __init__(self, prior: Prior, guide: Guide | None = None) -> None:
        self.prior, self.guide, self.intake = prior, guide, Intake(prior)
        with torch.no_grad():
            self._estimator = InitialEstimator(prior)
        self._reference = lru_cache(_OPERATORS_KEPT)(partial(held_out_statistics, self._estimator))

    def chunk_size(self, settings: ReconstructSettings) -> int:
        size = _MAX_DRAWN_PIXELS_AT_ONCE // (settings.draws * math.prod(self.prior.image_shape))
        return min(max(size, 1), _MAX_IMAGES_AT_ONCE)

    @torch.no_grad()
    def reconstruct(self, problem: Problem, settings: ReconstructSettings) -> Iterator[Result]:
        """Results for consecutive chunks of the problem's images, on the prior's device."""
        arrivals = self.intake.arrivals(problem)
        while chunk := list(islice(arrivals, self.chunk_size(settings))):
            result = self.solve([arrival.scan(settings.seed) for arrival in chunk], settings)
            naive = torch.cat([naive_reconstruction(arrival.operator.physics, arrival.y) for arrival in chunk])
            gains = [arrival.gain for arrival in chunk if arrival.gain is not None]
            yield replace(result, naive=naive, gain=torch.stack(gains) if gains else None)

    @torch.no_grad()
    def solve(self, scans: list[WhitenedScan], settings: ReconstructSettings) -> Result:
        starts = list(self._first_pass(scans, settings))
        if settings.method in ("projection", "csgm"):
            result = self._point_estimate(scans, [start.initial for start in starts], settings)
        else:
            if self.guide is None:
                outcomes = self._fitted(starts, settings)
            else:
                outcomes = [self._guided(self.guide, start, settings) for start in starts]
            result = results.posterior(self.prior, scans, outcomes, settings.level)
        scores = result.misfit.new_tensor([start.score for start in starts])
        return replace(result, ood_score=scores, out_of_distribution=scores > 1)

    def _first_pass(self, scans: list[WhitenedScan], settings: ReconstructSettings) -> Iterator[_Start]:
        """Scans by one operator go through the networks together, which takes half the time."""
        estimator, refiner = self._estimator, self.prior.refiner
        for operator, same in groupby(scans, lambda scan: scan.operator):
            reference = self._reference(operator, self.guide is None and settings.method == "full")
            while batch := list(islice(same, operator.batch_size)):
                data = torch.stack([scan.data for scan in batch])
                initial = estimator.estimate(operator, data)
                scores = (anomaly_score(estimator, operator, data, initial) / reference.threshold).clamp(max=1e30)
                if self.guide is not None:
                    refined = refine_both_ways(self.guide.mean, estimator, operator, initial)
                elif refiner is not None and reference.refiner_weight > 0:
                    refined = refine_both_ways(refiner, estimator, operator, initial, REFINER_DATA_STEPS)
                else:
                    refined = initial.image
                for row, (scan, score) in enumerate(zip(batch, scores.tolist(), strict=True)):
                    yield _Start(scan, initial[row : row + 1], reference, score, refined[row : row + 1])

    def _point_estimate(
        self, scans: list[WhitenedScan], initials: list[InitialEstimate], settings: ReconstructSettings
    ) -> Result:
        if settings.method == "csgm":
            codes, converged = csgm.search(self.prior, scans, settings.csgm_steps)
        else:
            codes, finite = self._project(scans, initials, settings)
            converged = finite & settled(self.prior, scans, codes, self.prior.flow.code_log_prob)
        return results.point_estimate(self.prior, scans, codes, converged, settings.level)

    def _project(
        self, scans: list[WhitenedScan], initials: list[InitialEstimate], settings: ReconstructSettings
    ) -> tuple[Tensor, Tensor]:
        if self.prior.is_large:
            codes = torch.cat([initial.codes for initial in initials])
        else:
            codes = torch.stack([self._stored_codes.best(scan) for scan in scans])
        return project(self.prior, scans, codes, settings.projection_steps)

    def _fitted(self, starts: list[_Start], settings: ReconstructSettings) -> list[Outcome]:
        scans, initials = [start.scan for start in starts], [start.initial for start in starts]
        prior, (projections, _) = self.prior, self._project(scans, initials, settings)
        if prior.is_large and settings.method == "full":
            fit = fit_at_initial_estimates(prior, scans, initials, settings)
        else:
            fit = fit_posterior(prior, scans, projections, settings)
        noise = torch.stack([scan.random("codes", settings.draws, prior.flow.latent_dim) for scan in scans])
        outcomes = []
        for index, (start, codes) in enumerate(zip(starts, fit.q.codes(noise), strict=True)):
            if self._falls_back(start, settings):
                drawn = fallback.smooth_posterior(start.scan, settings.draws, settings.solver_steps)
                codes = self._encode(drawn.images)
            else:
                drawn = self._draws(start, codes, settings)
            outcomes.append(Outcome(drawn, codes, projections[index], fit.elbo[index], bool(fit.converged[index])))
        return outcomes

    def _draws(self, start: _Start, codes: Tensor, settings: ReconstructSettings) -> Draws:
        if settings.method == "range":
            return draws.on_manifold(self.prior, codes)
        around = draws.around_frozen_residual if self.prior.is_large else draws.around_manifold
        drawn, reference = around(self.prior, start.scan, codes, settings.solver_steps), start.reference
        if reference.refiner_weight == 0 or not _fits_the_data(start.scan, start.refined, start.initial):
            return drawn
        return drawn.moved_towards(start.refined[0], reference.refiner_weight, reference.narrowing)

    def _guided(self, guide: Guide, start: _Start, settings: ReconstructSettings) -> Outcome:
        scan, effort = start.scan, (settings.draws, settings.solver_steps)
        drawn, elbo = amortised.posterior(self.prior, guide, scan, start.initial, start.refined, *effort)
        if self._falls_back(start, settings):
            drawn = fallback.smooth_posterior(scan, *effort)
        fitted = _fits_the_data(scan, drawn.mean[None], start.initial)
        return Outcome(drawn, self._encode(drawn.images), self._encode(drawn.mean)[0], elbo[None], fitted)

    def _falls_back(self, start: _Start, settings: ReconstructSettings) -> bool:
        if settings.method != "full":
            return False
        return fallback.is_better(self._estimator, start.scan, start.score, settings.solver_steps)

    def _encode(self, rows: Tensor) -> Tensor:
        return self.prior.encode(rows.view(-1, *self.prior.image_shape))

    @cached_property
    def _stored_codes(self) -> StoredCodes:
        return StoredCodes(self.prior)


def _fits_the_data(scan: WhitenedScan, estimate: Tensor, initial: InitialEstimate) -> bool:
    """A network can go astray on a scan unlike those that it was trained on."""
    noise = scan.operator.count * (1 + _NETWORK_ERROR**2 * scan.operator.signal_to_noise)
    return bool(scan.errors(estimate) <= _MOST_MISFIT**2 * scan.errors(initial.image).maximum(noise))


@torch.no_grad()
def reconstruct_without_prior(
    problem: Problem, shape: Shape, device: torch.device, settings: ReconstructSettings
) -> Iterator[Result]:
    """A result for each image in turn, by `dpi`. With no prior to match, an unknown gain is taken to be 1."""
    probe = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(device)
    for y, noise_std, physics in problem.rows(shape, probe):
        # With no prior to give the image's units, the size of the measurements must.
        scale = flat(y).norm() / flat(physics.A(2 * probe)).norm()
        operator = WhitenedOperator(physics, noise_std, torch.zeros_like(probe[0]), torch.where(scale > 0, scale, 1))
        result = results.fitted_flow(Arrival(y, operator).scan(settings.seed), settings)
        yield replace(result, naive=naive_reconstruction(physics, y))
