"""`full`: the posterior of the whole model, u ~ p(u), x ~ N(g + b(g), S(g)) for g = G(u), and y ~ N(A x, σ²I)."""

from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.verdict import FALLBACK, WORST_MISFIT
from injflow.inference.fixed_size.setup import Setup, in_chunks
from injflow.inference.fixed_size.start import Start, first_pass, flagged, range_projection
from injflow.inference.fixed_size.summary import ScanDraws, summarise
from injflow.inference.linear import draws, fallback
from injflow.inference.variational.fit import fit_at_initial_estimates, fit_posterior
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened_scan import WhitenedScan


def reconstruct(prior: Prior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Fit q(u) to each scan with the residual integrated out, then draw u from q and x from x | u, y.

    A refiner moves the mean, and a scan far from the prior's images gets the fallback's smooth posterior.
    """
    return in_chunks(solve, prior, scans, settings)


def solve(setup: Setup, scans: list[WhitenedScan], settings: ReconstructSettings) -> Posterior:
    """`reconstruct`, for whitened scans."""
    prior, starts = setup.prior, first_pass(setup, scans, with_refiner=True)
    projections, _ = range_projection(setup, starts, settings)
    if prior.is_large:
        fit = fit_at_initial_estimates(prior, scans, [start.initial for start in starts], settings)
    else:
        fit = fit_posterior(prior, scans, projections, settings, residual=True)
    outcomes = []
    for index, (start, codes) in enumerate(zip(starts, fit.draw_codes(scans, settings.draws), strict=True)):
        if fallback.is_better(setup.estimator, start.scan, start.score, settings.solver_steps):
            drawn = fallback.smooth_posterior(start.scan, settings.draws, settings.solver_steps)
            codes = prior.encode(drawn.images.view(-1, *prior.image_shape))
            # The fit of q(u) is thrown away. The fallback's rounds are fixed in number, and must have reached the data.
            fitted, estimator = bool(start.scan.misfit(drawn.images) <= WORST_MISFIT), FALLBACK
        else:
            drawn = _images(prior, start, codes, settings.solver_steps)
            fitted, estimator = bool(fit.converged[index]), "full"
        outcomes.append(ScanDraws(drawn, codes, projections[index], fit.elbo[index], fitted, estimator))
    return flagged(summarise(prior, scans, outcomes, settings.level), starts)


def _images(prior: Prior, start: Start, codes: Tensor, solver_steps: int) -> draws.Draws:
    around = draws.around_frozen_residual if prior.is_large else draws.around_manifold
    drawn, statistics = around(prior, start.scan, codes, solver_steps), start.statistics
    if statistics.refiner_weight == 0 or not start.fits_the_data(start.refined):
        return drawn
    return drawn.moved_towards(start.refined[0], statistics.refiner_weight, statistics.narrowing)
