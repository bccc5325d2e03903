"""Whether scans have the protocol of a guide or a calibration for the prior of any size."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from injflow.core.tensors import matching, peak_of
from injflow.inference.calibration import Calibration
from injflow.inference.compatibility import check_protocols
from injflow.inference.guide import GuidedGridPrior
from injflow.inference.preparation import naive_coil_images, uniform_image, unit_of
from injflow.model.grid.prior import GridPrior
from injflow.physics.espirit import root_sum_of_squares
from injflow.physics.protocol import Protocol
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.coils import WithCoils


def check(prior: GridPrior | GuidedGridPrior, scans: ScanBatch, calibration: Calibration | None) -> None:
    """Raise `MadeForOther` for another operator or noise level. The prior itself takes any scan."""
    base, guide = (prior, None) if isinstance(prior, GridPrior) else (prior.prior, prior.guide)
    if guide is not None or calibration is not None:
        check_protocols(guide, calibration, protocols_of(base, scans), scans.operator.describe())


def protocols_of(prior: GridPrior, scans: ScanBatch) -> Iterator[Protocol]:
    """Each scan's own protocol.

    The noise is relative to the prior's peak or, where the gain is unknown, to the scan's own. Estimated coil maps
    differ with every subject, so they are left out, and only the mask or the trajectory counts.
    """
    like, shape, spec = prior.scale, scans.image_shape, scans.operator
    singles = (scans.take(slice(row, row + 1)) for row in range(len(scans)))
    if isinstance(spec, WithCoils) and spec.estimated_maps:
        for scan in singles:
            without_coils = type(spec)(shape, scan.operator.array)
            yield Protocol.of(without_coils.as_stored(like), _relative_noise(scan, like), like.new_ones(shape))
        return
    shared = None if spec.image_count else spec.as_stored(like)
    for scan in singles:
        operator = shared or scan.operator.as_stored(like)
        y = matching(torch.tensor(scan.y), like)
        noise_std = like.new_tensor(scan.noise_std).expand(y.shape)
        peak = prior.scale
        if scans.gain is None:
            peak = unit_of(y, noise_std, operator.forward(uniform_image(shape, like)))[0]
        noise_std = noise_std[..., None] if y.is_complex() else noise_std
        yield Protocol.of(operator, noise_std / peak, like.new_ones(shape))


def _relative_noise(scan: ScanBatch, like: Tensor) -> Tensor:
    """One raw scan's lowest noise level, over the peak of its naive image."""
    coil_images, unit = naive_coil_images(scan, like)
    noise_std = float(np.where(scan.operator.measured, scan.noise_std, np.inf).min())
    return noise_std / unit / peak_of(root_sum_of_squares(coil_images)[:, None])[0]
