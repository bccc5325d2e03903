"""`range`: the posterior confined to the flow's range, y ~ N(A G(u), σ²I), as in the paper's Appendix D.2."""

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.setup import Setup, in_chunks
from injflow.inference.fixed_size.start import first_pass, flagged, range_projection
from injflow.inference.fixed_size.summary import ScanDraws, summarise
from injflow.inference.linear import draws
from injflow.inference.variational.fit import fit_posterior
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened_scan import WhitenedScan


def reconstruct(prior: Prior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Fit q(u) to each scan. The draws are G(u), so the intervals leave out all that the range misses."""
    return in_chunks(solve, prior, scans, settings)


def solve(setup: Setup, scans: list[WhitenedScan], settings: ReconstructSettings) -> Posterior:
    """`reconstruct`, for whitened scans."""
    prior, starts = setup.prior, first_pass(setup, scans)
    projections, _ = range_projection(setup, starts, settings)
    fit = fit_posterior(prior, scans, projections, settings, residual=False)
    fitted = fit.converged.tolist()
    outcomes = [
        ScanDraws(draws.on_manifold(prior, codes), codes, projections[row], fit.elbo[row], fitted[row], "range")
        for row, codes in enumerate(fit.draw_codes(scans, settings.draws))
    ]
    return flagged(summarise(prior, scans, outcomes, settings.level), starts)
