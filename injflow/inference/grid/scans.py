"""From a batch of scans to what the methods for the prior of any size work on."""

from collections.abc import Iterator

from injflow.inference.grid.prepared import PreparedScan, through_physics
from injflow.inference.grid.raw import is_raw, raw_scans
from injflow.model.grid.prior import GridPrior
from injflow.physics.scans import ScanBatch


def prepare(prior: GridPrior, scans: ScanBatch, seed: int) -> Iterator[PreparedScan]:
    """Each scan in turn, on the prior's device."""
    return raw_scans(scans, seed, prior.scale) if is_raw(scans) else through_physics(prior, scans, seed)
