"""Whether scans have the protocol of a guide or a calibration for the prior of any size."""

from collections.abc import Iterator

from injflow.inference.calibration import Calibration
from injflow.inference.compatibility import check_protocols
from injflow.inference.grid.prepared import uniform_image, unit_of
from injflow.inference.grid.raw import is_raw, raw_samples
from injflow.inference.grid.scans import image_shape
from injflow.inference.guide import GuidedGridPrior
from injflow.model.grid.prior import GridPrior
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator


def check(prior: GridPrior | GuidedGridPrior, scans: ScanBatch, calibration: Calibration | None) -> None:
    """Raise `MadeForOther` for another operator or noise level. The prior itself takes any scan."""
    own, guide = (prior, None) if isinstance(prior, GridPrior) else (prior.prior, prior.guide)
    if guide is not None or calibration is not None:
        check_protocols(guide, calibration, protocol_operators(own, scans), scans.operator.describe())


def protocol_operators(prior: GridPrior, scans: ScanBatch) -> Iterator[WhitenedOperator]:
    """Each scan's operator and its noise, for images as bright as the prior's or, with no known gain, as the scan's.

    A raw scan's coil maps differ with every subject, so its protocol is its mask.
    """
    like, shape = prior.scale, image_shape(prior, scans)
    blank, one = like.new_zeros(shape), like.new_ones(())
    if is_raw(scans):
        # deepinv takes seconds to import.
        from injflow.physics.operators.mri_physics import MriPhysics

        for row in range(len(scans)):
            samples = raw_samples(scans, slice(row, row + 1), like)
            yield WhitenedOperator(MriPhysics(samples.masks[0], None, shape).to(like), samples.noise[0], blank, one)
        return
    for y, noise_std, physics in scans.each(shape, like):
        peak = like if scans.gain is not None else unit_of(y, noise_std, physics.A(uniform_image(shape, like)))[0]
        yield WhitenedOperator(physics, noise_std / peak, blank, one)
