"""The noise of an MRI scan together with the error that its coil maps make, in rings about the centre of k-space."""

import numpy as np

from injflow.io.importers.fitting import unexplained
from injflow.io.importers.mri_noise import radius
from injflow.io.importers.noise_floor import CLEARLY_MORE, LEAST_FREEDOM, RIDGE
from injflow.physics.scans import ScanBatch

_RING_GROWTH = 1.4


def ring_levels(scan: ScanBatch) -> np.ndarray:
    """The level (H, W) of a real or imaginary part, for one Cartesian scan with maps, whose own level is the floor.

    What the best image leaves of it is compared with what it leaves of white noise, since with few samples a fit
    absorbs most of either. A ring whose error is not clearly above the floor gets that. If every ring's is,
    the outermost does, so that the least level is always the floor.
    """
    floor, real, mask = float(scan.noise_std), scan.image_shape[0] == 1, scan.operator.array.reshape(scan.y.shape[-2:])
    white = np.random.default_rng(0).standard_normal(scan.y.shape, np.float32) * mask
    left, freedom = np.square(unexplained(scan.operator, np.concatenate([scan.y, white]), RIDGE), dtype=float).sum(
        (1, 2)
    )
    distances = radius(mask.shape) * min(mask.shape)
    rings = (np.log(np.maximum(distances, 2) / 2) / np.log(_RING_GROWTH)).astype(int).ravel()
    left, freedom = np.bincount(rings, left.ravel()), np.bincount(rings, freedom.ravel())
    known = np.flatnonzero(freedom > LEAST_FREEDOM)
    if len(known) == 0:
        return np.full(mask.shape, floor, np.float32)
    levels = np.sqrt(left[known] / freedom[known])
    if not real:
        # The floor takes the image's phase for smooth, which with the user's maps it need not be.
        floor = min(floor, np.sqrt(left[known[-3:]].sum() / freedom[known[-3:]].sum()))
    levels = np.where(levels > floor * (CLEARLY_MORE + 2 / np.sqrt(freedom[known])), levels, floor)
    if levels.min() > floor:
        levels[-1] = floor
    return np.interp(rings, known, levels).reshape(mask.shape).astype(np.float32)
