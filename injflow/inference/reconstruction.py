"""Reconstruction of many images, a chunk at a time, by the method that the settings name."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import islice

import torch
from torch import Tensor

from injflow.inference import amortised, csgm, draws, results
from injflow.inference.guess import Guess, Guesser
from injflow.inference.guide import Guide
from injflow.inference.instrument import Instrument
from injflow.inference.intake import Arrival, Intake, Problem
from injflow.inference.physics import flat, naive_reconstruction
from injflow.inference.posterior import fit_at_guesses, fit_posterior
from injflow.inference.projection import Starts, project, settled
from injflow.inference.reference import REFINER_DATA_STEPS, surprise, threshold_and_trust
from injflow.inference.refinement import refine
from injflow.inference.scan import Scan
from injflow.layers.base import Shape
from injflow.model.prior import Prior
from injflow.result import Result
from injflow.settings import ReconstructSettings

_MAX_IMAGES_AT_ONCE = 32
_MAX_DRAWN_PIXELS_AT_ONCE = 2**24
_INSTRUMENTS_KEPT = 64


class Reconstructor:
    """A prior, and perhaps a guide, with what has been worked out about the instruments met so far."""

    def __init__(self, prior: Prior, guide: Guide | None = None) -> None:
        self.prior, self.guide, self.intake = prior, guide, Intake(prior)
        with torch.no_grad():
            self._guesser = Guesser(prior)
        self._reference = lru_cache(_INSTRUMENTS_KEPT)(partial(threshold_and_trust, self._guesser))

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
        guesses = [self._guesser.guess(scan.instrument, scan.data[None]) for scan in scans]
        refined = self.guide is None and settings.method == "full"
        thresholds, trusts = zip(*(self._reference(scan.instrument, refined) for scan in scans), strict=True)
        if self.guide is not None:
            result = self._guided(self.guide, scans, guesses, settings)
        elif settings.method == "csgm":
            found = csgm.search(self.prior, scans, settings.csgm_steps)
            result = results.point_estimate(self.prior, scans, *found, settings.level)
        else:
            result = self._fitted(scans, guesses, trusts, settings)
        pairs = zip(scans, guesses, strict=True)
        scores = torch.cat([surprise(self._guesser, scan.instrument, scan.data, guess) for scan, guess in pairs])
        scores = (scores / torch.stack(thresholds)).clamp(max=1e30)
        return replace(result, ood_score=scores, out_of_distribution=scores > 1)

    def _fitted(
        self, scans: list[Scan], guesses: list[Guess], trusts: tuple[Tensor, ...], settings: ReconstructSettings
    ) -> Result:
        prior, guessed = self.prior, torch.cat([guess.codes for guess in guesses])
        starts = guessed if prior.is_large else torch.stack([self._starts.best(scan) for scan in scans])
        projection, finite = project(prior, scans, starts, settings.projection_steps)
        if settings.method == "projection":
            converged = finite & settled(prior, scans, projection, prior.flow.code_log_prob)
            return results.point_estimate(prior, scans, projection, converged, settings.level)
        if prior.is_large and settings.method == "full":
            fit = fit_at_guesses(prior, scans, guesses, settings)
        else:
            fit = fit_posterior(prior, scans, projection, settings)
        noise = torch.stack([scan.random("codes", settings.draws, prior.flow.latent_dim) for scan in scans])
        codes = fit.guide.codes(noise)
        drawn = [self._draws(*row, settings) for row in zip(scans, codes, guesses, trusts, strict=True)]
        return results.posterior(prior, scans, drawn, codes, projection, fit.elbo, fit.converged, settings.level)

    def _draws(
        self, scan: Scan, codes: Tensor, guess: Guess, trust: Tensor, settings: ReconstructSettings
    ) -> draws.Draws:
        prior = self.prior
        if settings.method == "range":
            return draws.on_manifold(prior, codes)
        around = draws.around_frozen_residual if prior.is_large else draws.around_manifold
        drawn = around(prior, scan, codes, settings.solver_steps)
        if prior.refiner is None or trust == 0:
            return drawn
        return drawn.moved_towards(refine(prior.refiner, scan.instrument, guess, REFINER_DATA_STEPS)[0], trust)

    def _guided(self, guide: Guide, scans: list[Scan], guesses: list[Guess], settings: ReconstructSettings) -> Result:
        prior = self.prior
        pairs = zip(scans, guesses, strict=True)
        found = [amortised.posterior(prior, guide, *pair, settings.draws, settings.solver_steps) for pair in pairs]
        drawn, elbo = [each for each, _ in found], torch.stack([value for _, value in found])[:, None]
        codes = torch.stack([prior.encode(each.images.view(-1, *prior.image_shape)) for each in drawn])
        projection = prior.encode(torch.stack([each.mean for each in drawn]).view(-1, *prior.image_shape))
        return results.posterior(prior, scans, drawn, codes, projection, elbo, elbo[:, 0].isfinite(), settings.level)

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.prior)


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
