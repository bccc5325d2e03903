"""`range`: the posterior confined to the flow's range, y ~ N(A G(u), σ²I), as in the paper's Appendix D.2."""

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.linear import draws
from injflow.inference.fixed_size.setup import Setup, in_chunks
from injflow.inference.fixed_size.start import first_pass, flagged, range_projection
from injflow.inference.fixed_size.summary import summarise
from injflow.inference.fixed_size.variational.fit import fit_posterior
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch


def reconstruct(prior: Prior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Fit q(u) to each scan. The draws are G(u), so the intervals leave out all that the range misses."""
    return in_chunks(solve, prior, scans, settings)


def solve(setup: Setup, scans: WhitenedBatch, settings: ReconstructSettings) -> Posterior:
    """`reconstruct`, for whitened scans."""
    prior = setup.prior
    start = first_pass(setup, scans)
    projections, _ = range_projection(setup, start, settings)
    fit = fit_posterior(prior, scans, projections, settings, residual=False)
    codes = fit.draw_codes(scans, settings.draws)
    posterior = summarise(
        prior,
        scans,
        draws.on_manifold(prior, codes),
        settings.level,
        codes=codes,
        projection=projections,
        elbo=fit.elbo,
        fitted=fit.converged,
        estimator=("range",) * len(scans),
    )
    return flagged(posterior, start)
