"""`sense`: least squares with a ridge, which for multi-coil MRI is CG-SENSE (Pruessmann et al., 2001)."""

from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.baseline import cross_validated, each_scan
from injflow.inference.linear.conjugate_gradients import SmallResidual, Solution, conjugate_gradients, dot
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened_scan import WhitenedScan

_RIDGES = (256.0, 64.0, 16.0, 4.0, 1.0, 0.25)
"""A ridge is the prior precision of a pixel, and the naive image has a mean square of 1."""
_TOLERANCE = 1e-8
"""Of the squared residual, as a share of the squared right-hand side. A round number, not tuned."""


def reconstruct(prior: None, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """argmin ‖A x − y‖²/σ² + λ‖x‖², with λ chosen by cross-validation on each scan."""

    def solve(scan: WhitenedScan, ridge: float) -> Solution:
        rhs = scan.operator.adjoint(scan.data[None])
        rule = SmallResidual(_TOLERANCE * dot(rhs, rhs))
        return conjugate_gradients(lambda x: scan.operator.normal(x) + ridge * x, rhs, rule, settings.solver_steps)

    def estimate(scan: WhitenedScan, naive: Tensor) -> Solution:
        return solve(scan, cross_validated(lambda rest, ridge: solve(rest, ridge).value, scan, _RIDGES))

    return each_scan(estimate, scans, settings)
