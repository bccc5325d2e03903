"""Coil maps that carry the image's smooth phase, so that the image left to find is real and not negative."""

import numpy as np
import torch
from torch import Tensor

from injflow.io.importers.coils import ESPIRIT_CENTRE, PHASE_WIDTH
from injflow.physics import espirit
from injflow.physics.centre import central, full_centre

_MAX_ESPIRIT_WIDTH = 24
"""The usual size of ESPIRiT's calibration region, and BART's default."""
_ESPIRIT_GRID = 64
"""Maps are smooth, so they are found on a grid of this side at most. A round number, not tuned."""
_VIRTUAL_COILS = 16
"""ESPIRiT's time grows with the cube of the coils, so more than these are compressed first. Not tuned."""


def resampled(maps: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Maps (K, h, w), interpolated to another grid on the same field of view."""
    if maps.shape[1:] == sides:
        return maps.astype(np.complex64)
    rows, columns = map(_interpolation, sides, maps.shape[1:])
    return (rows @ torch.tensor(maps, dtype=torch.complex64) @ columns.T).numpy()


def coil_maps(kspace: np.ndarray, mask: np.ndarray, noise_std: float) -> np.ndarray:
    """Maps (K, H, W) whose squares sum to 1 at each pixel, from centred k-space (K, H, W) and its mask.

    With one coil, or too small a centre for ESPIRiT, they are the coils' blurred views, normalised.
    """
    peak = float(np.abs(kspace).max()) or 1.0
    samples = torch.from_numpy((kspace / peak).astype(np.complex64))
    if len(kspace) == 1 or min(full_centre(mask, ESPIRIT_CENTRE)) < ESPIRIT_CENTRE or not kspace.any():
        widths = full_centre(mask, PHASE_WIDTH if len(kspace) == 1 else _MAX_ESPIRIT_WIDTH)
        return espirit.unit(espirit.blurred_views(samples, widths)).numpy()
    maps = _espirit(samples, full_centre(mask, _MAX_ESPIRIT_WIDTH), noise_std / peak)
    return espirit.in_phase(maps, espirit.blurred_views(samples, full_centre(mask, PHASE_WIDTH))).numpy()


def _espirit(kspace: Tensor, widths: tuple[int, int], noise_std: float) -> Tensor:
    """Nothing is cropped: where a map is zero the scan says nothing, and the prior would fill the background."""
    coarse = central(kspace, tuple(min(side, _ESPIRIT_GRID) for side in kspace.shape[1:]))
    centre = central(coarse, widths)
    mixing = espirit.principal_coils(centre, _VIRTUAL_COILS)
    virtual = espirit.espirit(torch.tensordot(mixing, centre, 1), coarse.shape[1:], noise_std)[1][0]
    maps = espirit.in_phase(torch.tensordot(mixing.mH, virtual, 1), espirit.blurred_views(coarse, widths))
    rows, columns = map(_interpolation, kspace.shape[1:], coarse.shape[1:])
    return espirit.unit(rows @ maps @ columns.T)


def _interpolation(fine: int, coarse: int) -> Tensor:
    """Linear interpolation between two grids on one field of view, as a matrix."""
    places = ((torch.arange(fine) - fine // 2) * coarse / fine + coarse // 2).clamp(0, coarse - 1)
    return (1 - (places[:, None] - torch.arange(coarse)).abs()).clamp(min=0).to(torch.complex64)
