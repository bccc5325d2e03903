"""`full`: the posterior of the whole model, u ~ p(u), x ~ N(g + b(g), S(g)) for g = G(u), and y ~ N(A x, σ²I)."""

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.verdict import FALLBACK, WORST_MISFIT
from injflow.inference.fixed_size.linear import draws, fallback
from injflow.inference.fixed_size.setup import Setup, in_chunks
from injflow.inference.fixed_size.start import first_pass, flagged, range_projection
from injflow.inference.fixed_size.summary import summarise
from injflow.inference.fixed_size.variational.fit import fit_at_initial_estimates, fit_posterior
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch


def reconstruct(prior: Prior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Fit q(u) to each scan with the residual integrated out, then draw u from q and x from x | u, y.

    A refiner moves the mean, and a scan far from the prior's images gets the fallback's smooth posterior.
    """
    return in_chunks(solve, prior, scans, settings)


def solve(setup: Setup, scans: WhitenedBatch, settings: ReconstructSettings) -> Posterior:
    """`reconstruct`, for whitened scans."""
    prior = setup.prior
    start = first_pass(setup, scans, with_refiner=True)
    projections, _ = range_projection(setup, start, settings)
    if prior.is_large:
        fit, codes, drawn = fit_at_initial_estimates(prior, scans, start.initial, settings)
    else:
        fit = fit_posterior(prior, scans, projections, settings, residual=True)
        codes = fit.draw_codes(scans, settings.draws)
        drawn = draws.around_manifold(prior, scans, codes, settings.solver_steps)
    if prior.refiner is not None:
        used = start.fits_the_data(start.refined)
        drawn = drawn.moved_towards(start.refined, start.refiner_weight * used, start.narrowing.where(used, 1))
    fallen_back = fallback.replace_where_better(setup.estimator, scans, start.score, drawn, settings.solver_steps)
    for index in fallen_back:
        codes[index] = prior.encode(drawn.images[index].view(-1, *prior.image_shape))
        # The fit of q(u) is thrown away. The fallback's rounds are fixed in number, and must have reached the data.
        fit.converged[index] = scans[index : index + 1].misfit(drawn.images[index, None])[0] <= WORST_MISFIT
    posterior = summarise(
        prior,
        scans,
        drawn,
        settings.level,
        codes=codes,
        projection=projections,
        elbo=fit.elbo,
        fitted=fit.converged,
        estimator=tuple(FALLBACK if index in fallen_back else "full" for index in range(len(scans))),
    )
    return flagged(posterior, start)
