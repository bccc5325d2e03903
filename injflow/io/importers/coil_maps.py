"""The coil maps that a measurement file stores."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from injflow.inference.preparation import Preparation
from injflow.physics import espirit
from injflow.physics.centre import CALIBRATION_WIDTH, full_centre
from injflow.physics.coil_maps import interpolated, refined_by_least_squares
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.coils import WithCoils


def resampled(maps: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """A user's maps (K, h, w), interpolated to another grid on the same field of view."""
    if maps.shape[1:] == sides:
        return maps.astype(np.complex64)
    return interpolated(torch.tensor(maps, dtype=torch.complex64, device="cpu"), sides).numpy()


def with_maps(scan: ScanBatch, stacked: bool) -> ScanBatch:
    """One raw scan with one set of estimated maps. They have an axis for the image if it is `stacked` among others."""
    spec = scan.operator
    assert isinstance(spec, WithCoils)
    maps = _estimated(scan)[0].numpy()
    maps = maps if spec.coil_mixing is None else np.tensordot(spec.coil_mixing, maps, 1)
    parts = spec.parts() | {"coil_maps": maps[None] if stacked else maps, "unmapped_coils": None}
    return replace(scan, operator=spec.from_parts(spec.image_shape, parts))


def _estimated(scan: ScanBatch) -> Tensor:
    """(1, K, H, W), for the scanner's own coils. Their squares sum to 1, and they carry the image's smooth phase.

    So the image left to find is real, as a prior of one size needs, and has the shading of the root sum of squares.
    """
    [prepared] = Preparation(scan, torch.zeros((), device="cpu"), most_sets=1)()
    coils = prepared.coils
    assert coils is not None
    maps = espirit.unit(coils.maps(refined_by_least_squares(prepared.model))[:, 0])
    widths = full_centre(coils.region.masks[0], CALIBRATION_WIDTH)
    views = espirit.blurred_views(espirit.mixed(coils.unmixing, coils.region.kspace), widths, scan.image_shape[1:])
    return espirit.in_phase(maps, views)
