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
from injflow.inference.fixed_size.held_out import REFINER_DATA_STEPS, Reference, surprise, try_out
from injflow.inference.fixed_size.summary import Outcome
from injflow.inference.fixed_size.whitening import Arrival, Intake, Problem
from injflow.inference.guide import Guide
from injflow.inference.linear import draws, fallback
from injflow.inference.linear.draws import Draws
from injflow.inference.linear.initial import Guess, Guesser
from injflow.inference.linear.refinement import refine_both_ways
from injflow.inference.methods import csgm
from injflow.inference.methods import guided as amortised
from injflow.inference.variational.fit import fit_at_guesses, fit_posterior
from injflow.inference.variational.search import Starts, project, settled
from injflow.model.prior import Prior
from injflow.physics.adapters import flat, naive_reconstruction
from injflow.physics.whitened import Instrument
from injflow.physics.whitened_scan import Scan

_MAX_IMAGES_AT_ONCE = 32
_MAX_DRAWN_PIXELS_AT_ONCE = 2**24
_INSTRUMENTS_KEPT = 64
_MOST_MISFIT = 2.0
_NETWORK_ERROR = 0.02


@dataclass(frozen=True)
class _Start:
    """What the networks make of one scan, before anything is fitted to it."""

    scan: Scan
    guess: Guess
    reference: Reference
    score: float
    refined: Tensor
    """The guide's or the refiner's mean (1, d). Where neither is used, the guess."""


class Reconstructor:
    """A prior, and perhaps a guide, with what has been worked out about the instruments met so far."""

    def __init__(self, prior: Prior, guide: Guide | None = None) -> None:
        self.prior, self.guide, self.intake = prior, guide, Intake(prior)
        with torch.no_grad():
            self._guesser = Guesser(prior)
        self._reference = lru_cache(_INSTRUMENTS_KEPT)(partial(try_out, self._guesser))

    def chunk_size(self, settings: ReconstructSettings) -> int:
        size = _MAX_DRAWN_PIXELS_AT_ONCE // (settings.draws * math.prod(self.prior.image_shape))
        return min(max(size, 1), _MAX_IMAGES_AT_ONCE)

    @torch.no_grad()
    def reconstruct(self, problem: Problem, settings: ReconstructSettings) -> Iterator[Result]:
        """Results for consecutive chunks of the problem's images, on the prior's device."""
        arrivals = self.intake.arrivals(problem)
        while chunk := list(islice(arrivals, self.chunk_size(settings))):
            result = self.solve([arrival.scan(settings.seed) for arrival in chunk], settings)
            naive = torch.cat([naive_reconstruction(arrival.instrument.physics, arrival.y) for arrival in chunk])
            gains = [arrival.gain for arrival in chunk if arrival.gain is not None]
            yield replace(result, naive=naive, gain=torch.stack(gains) if gains else None)

    @torch.no_grad()
    def solve(self, scans: list[Scan], settings: ReconstructSettings) -> Result:
        starts = list(self._first_pass(scans, settings))
        if settings.method in ("projection", "csgm"):
            result = self._point_estimate(scans, [start.guess for start in starts], settings)
        else:
            if self.guide is None:
                outcomes = self._fitted(starts, settings)
            else:
                outcomes = [self._guided(self.guide, start, settings) for start in starts]
            result = results.posterior(self.prior, scans, outcomes, settings.level)
        scores = result.misfit.new_tensor([start.score for start in starts])
        return replace(result, ood_score=scores, out_of_distribution=scores > 1)

    def _first_pass(self, scans: list[Scan], settings: ReconstructSettings) -> Iterator[_Start]:
        """Scans by one instrument go through the networks together, which takes half the time."""
        guesser, refiner = self._guesser, self.prior.refiner
        for instrument, same in groupby(scans, lambda scan: scan.instrument):
            reference = self._reference(instrument, self.guide is None and settings.method == "full")
            while batch := list(islice(same, instrument.batch_size)):
                data = torch.stack([scan.data for scan in batch])
                guess = guesser.guess(instrument, data)
                scores = (surprise(guesser, instrument, data, guess) / reference.threshold).clamp(max=1e30)
                if self.guide is not None:
                    refined = refine_both_ways(self.guide.mean, guesser, instrument, guess)
                elif refiner is not None and reference.trust > 0:
                    refined = refine_both_ways(refiner, guesser, instrument, guess, REFINER_DATA_STEPS)
                else:
                    refined = guess.image
                for row, (scan, score) in enumerate(zip(batch, scores.tolist(), strict=True)):
                    yield _Start(scan, guess[row : row + 1], reference, score, refined[row : row + 1])

    def _point_estimate(self, scans: list[Scan], guesses: list[Guess], settings: ReconstructSettings) -> Result:
        if settings.method == "csgm":
            codes, converged = csgm.search(self.prior, scans, settings.csgm_steps)
        else:
            codes, finite = self._project(scans, guesses, settings)
            converged = finite & settled(self.prior, scans, codes, self.prior.flow.code_log_prob)
        return results.point_estimate(self.prior, scans, codes, converged, settings.level)

    def _project(self, scans: list[Scan], guesses: list[Guess], settings: ReconstructSettings) -> tuple[Tensor, Tensor]:
        if self.prior.is_large:
            codes = torch.cat([guess.codes for guess in guesses])
        else:
            codes = torch.stack([self._stored_codes.best(scan) for scan in scans])
        return project(self.prior, scans, codes, settings.projection_steps)

    def _fitted(self, starts: list[_Start], settings: ReconstructSettings) -> list[Outcome]:
        scans, guesses = [start.scan for start in starts], [start.guess for start in starts]
        prior, (projections, _) = self.prior, self._project(scans, guesses, settings)
        if prior.is_large and settings.method == "full":
            fit = fit_at_guesses(prior, scans, guesses, settings)
        else:
            fit = fit_posterior(prior, scans, projections, settings)
        noise = torch.stack([scan.random("codes", settings.draws, prior.flow.latent_dim) for scan in scans])
        outcomes = []
        for index, (start, codes) in enumerate(zip(starts, fit.guide.codes(noise), strict=True)):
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
        if reference.trust == 0 or not _fits_the_data(start.scan, start.refined, start.guess):
            return drawn
        return drawn.moved_towards(start.refined[0], reference.trust, reference.narrowing)

    def _guided(self, guide: Guide, start: _Start, settings: ReconstructSettings) -> Outcome:
        scan, effort = start.scan, (settings.draws, settings.solver_steps)
        drawn, elbo = amortised.posterior(self.prior, guide, scan, start.guess, start.refined, *effort)
        if self._falls_back(start, settings):
            drawn = fallback.smooth_posterior(scan, *effort)
        fitted = _fits_the_data(scan, drawn.mean[None], start.guess)
        return Outcome(drawn, self._encode(drawn.images), self._encode(drawn.mean)[0], elbo[None], fitted)

    def _falls_back(self, start: _Start, settings: ReconstructSettings) -> bool:
        if settings.method != "full":
            return False
        return fallback.is_better(self._guesser, start.scan, start.score, settings.solver_steps)

    def _encode(self, rows: Tensor) -> Tensor:
        return self.prior.encode(rows.view(-1, *self.prior.image_shape))

    @cached_property
    def _stored_codes(self) -> Starts:
        return Starts(self.prior)


def _fits_the_data(scan: Scan, estimate: Tensor, guess: Guess) -> bool:
    """A network can go astray on a scan unlike those that it was trained on."""
    noise = scan.instrument.count * (1 + _NETWORK_ERROR**2 * scan.instrument.sensitivity)
    return bool(scan.errors(estimate) <= _MOST_MISFIT**2 * scan.errors(guess.image).maximum(noise))


@torch.no_grad()
def reconstruct_without_prior(
    problem: Problem, shape: Shape, device: torch.device, settings: ReconstructSettings
) -> Iterator[Result]:
    """A result for each image in turn, by `dpi`. With no prior to match, an unknown gain is taken to be 1."""
    probe = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(device)
    for y, noise_std, physics in problem.rows(shape, probe):
        # With no prior to give the image's units, the size of the measurements must.
        scale = flat(y).norm() / flat(physics.A(2 * probe)).norm()
        instrument = Instrument(physics, noise_std, torch.zeros_like(probe[0]), torch.where(scale > 0, scale, 1))
        result = results.fitted_flow(Arrival(y, instrument).scan(settings.seed), settings)
        yield replace(result, naive=naive_reconstruction(physics, y))
