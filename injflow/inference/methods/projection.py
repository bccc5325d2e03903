"""`projection`: the point of the flow's range that best fits the scan."""

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.setup import Setup, in_chunks
from injflow.inference.fixed_size.start import first_pass, flagged, range_projection
from injflow.inference.fixed_size.summary import point_estimate
from injflow.inference.fixed_size.variational.search import settled
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch


def reconstruct(prior: Prior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """G(u) at the u that minimises ‖A G(u) − y‖²/2σ² − λ log p(u), with no uncertainty."""
    return in_chunks(solve, prior, scans, settings)


def solve(setup: Setup, scans: WhitenedBatch, settings: ReconstructSettings) -> Posterior:
    """`reconstruct`, for whitened scans."""
    prior = setup.prior
    start = first_pass(setup, scans)
    codes, finite = range_projection(setup, start, settings)
    converged = finite & settled(prior, scans, codes, prior.flow.code_log_prob)
    return flagged(point_estimate(prior, scans, codes, converged, settings.level), start)
