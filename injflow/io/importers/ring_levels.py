"""The noise of an MRI scan together with the error that its coil maps make, in rings about the centre of k-space."""

import numpy as np
import torch
from torch import Tensor

from injflow.io.importers.fitting import unexplained
from injflow.io.importers.mri_noise import radius
from injflow.io.importers.noise_floor import CLEARLY_MORE, DAMPING, LEAST_FREEDOM

_RING_GROWTH = 1.4


def ring_levels(kspace: np.ndarray, mask: np.ndarray, maps: np.ndarray, real: bool, floor: float) -> np.ndarray:
    """The level (H, W) of a real or imaginary part, for centred k-space (K, H, W) of a `real` or a complex image.

    What the best image leaves of it is compared with what it leaves of white noise, since with few samples a fit
    absorbs most of either. A ring whose error is not clearly above the noise's `floor` gets that. If every ring's is,
    the outermost does, so that the least level is always the floor.
    """
    white = np.random.default_rng(0).standard_normal((*kspace.shape, 2), np.float32).view(np.complex64)[..., 0]
    left, freedom = (_left_over(samples, mask, maps, real) for samples in (kspace, white))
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


def _left_over(kspace: np.ndarray, mask: np.ndarray, maps: np.ndarray, real: bool) -> np.ndarray:
    """The power (H, W) that the best image leaves of each sample, over all coils."""
    peak = float(np.abs(kspace).max()) or 1.0
    y, kept, fields = (
        torch.tensor(np.fft.ifftshift(each, (-2, -1)), dtype=torch.complex64) for each in (kspace / peak, mask, maps)
    )
    conjugates = fields.conj().resolve_conj()

    def forward(image: Tensor) -> Tensor:
        return torch.fft.fft2(fields * image, norm="ortho").mul_(kept)

    def adjoint(samples: Tensor) -> Tensor:
        image = torch.fft.ifft2(samples, norm="ortho").mul_(conjugates).sum(0)
        return image.real if real else image

    left = torch.view_as_real(unexplained(forward, adjoint, y * kept, DAMPING)).double().square().sum((0, 3))
    return peak**2 * np.fft.fftshift(left.numpy())
