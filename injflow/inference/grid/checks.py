"""Whether scans have the protocol of a guide or a calibration for the prior of any size."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from injflow.core.tensors import matching, peak_of
from injflow.inference.calibration import Calibration
from injflow.inference.compatibility import check_protocols
from injflow.inference.guide import GuidedGridPrior
from injflow.inference.preparation import uniform_image, unit_of
from injflow.model.grid.prior import GridPrior
from injflow.physics.espirit import root_sum_of_squares
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.coils import WithCoils
from injflow.physics.whitened import WhitenedOperator


def check(prior: GridPrior | GuidedGridPrior, scans: ScanBatch, calibration: Calibration | None) -> None:
    """Raise `MadeForOther` for another operator or noise level. The prior itself takes any scan."""
    own, guide = (prior, None) if isinstance(prior, GridPrior) else (prior.prior, prior.guide)
    if guide is not None or calibration is not None:
        check_protocols(guide, calibration, protocol_operators(own, scans), scans.operator.describe())


def protocol_operators(prior: GridPrior, scans: ScanBatch) -> Iterator[WhitenedOperator]:
    """Each scan's operator and its noise, for images as bright as the prior's or, with no known gain, as the scan's.

    A raw scan's coil maps differ with every subject, so its protocol is its mask or trajectory.
    """
    like, shape = prior.scale, scans.image_shape
    blank, one, spec = like.new_zeros(shape), like.new_ones(()), scans.operator
    if isinstance(spec, WithCoils) and spec.estimated_maps:
        for row in range(len(scans)):
            scan = scans.take(slice(row, row + 1))
            bare = type(spec)(shape, scan.operator.array)
            yield WhitenedOperator(bare.as_stored(like), _relative_noise(scan, like), blank, one)
        return
    shared = None if spec.image_count else spec.as_stored(like)
    for row in range(len(scans)):
        scan = scans.take(slice(row, row + 1))
        physics, y = shared or scan.operator.as_stored(like), matching(torch.tensor(scan.y), like)
        noise_std = like.new_tensor(scan.noise_std).expand(y.shape)
        peak = like if scans.gain is not None else unit_of(y, noise_std, physics.forward(uniform_image(shape, like)))[0]
        yield WhitenedOperator(physics, (noise_std[..., None] if y.is_complex() else noise_std) / peak, blank, one)


def _relative_noise(scan: ScanBatch, like: Tensor) -> Tensor:
    """One raw scan's least noise level, over the peak of its naive image."""
    size = float(np.abs(scan.y).max()) or 1.0
    kspace = matching(torch.from_numpy(scan.operator.samples(scan.y * scan.operator.measured / size)), like)
    level = float(np.where(scan.operator.measured, scan.noise_std, np.inf).min())
    assert isinstance(scan.operator, WithCoils)
    return level / size / peak_of(root_sum_of_squares(scan.operator.sampling(like).naive(kspace))[:, None])[0]
