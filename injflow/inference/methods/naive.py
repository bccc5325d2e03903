"""`naive`: zero-filling for MRI, filtered back-projection for CT, and otherwise the pseudo-inverse."""

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.baseline import point_estimates
from injflow.physics.scans import ScanBatch


def reconstruct(prior: None, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """The estimate that every result holds as `naive`, as a result of its own."""
    return point_estimates(None, scans, settings)
