"""The one path from scans to their posterior, which the command line, Python and the flows all take."""

from importlib import import_module

import torch

from injflow.core.posterior import Posterior
from injflow.core.registry import PRIOR_CHECKS, load_method
from injflow.core.settings import ReconstructSettings
from injflow.inference.calibration import Calibration, calibrated
from injflow.inference.compatibility import check_models
from injflow.model.base import BasePrior
from injflow.physics.scans import ScanBatch


@torch.no_grad()
def reconstruct(
    prior: BasePrior | None, scans: ScanBatch, settings: ReconstructSettings, calibration: Calibration | None = None
) -> Posterior:
    """Run the method that `settings` names for this kind of prior. The prior and the scans share a device."""
    if prior is not None:
        check(prior, scans, settings, calibration)
    method = load_method(settings.method, None if prior is None else prior.kind)
    posterior: Posterior = method.reconstruct(prior, scans, settings)
    return posterior if prior is None or calibration is None else calibrated(posterior, calibration, prior)


@torch.no_grad()
def check(
    prior: BasePrior, scans: ScanBatch, settings: ReconstructSettings, calibration: Calibration | None = None
) -> None:
    """Raise the `Mismatch` that `reconstruct` would, without reconstructing."""
    check_models(prior, calibration, settings)
    if prior.kind in PRIOR_CHECKS:
        import_module(f"injflow.inference.{PRIOR_CHECKS[prior.kind]}").check(prior, scans, calibration)
