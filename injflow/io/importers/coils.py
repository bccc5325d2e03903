"""Coil maps that carry the image's smooth phase, so that the image left to find is real and not negative."""

import numpy as np
from scipy import fft

MIN_ESPIRIT_WIDTH = 12
_MAX_ESPIRIT_WIDTH = 24
_ESPIRIT_GRID = 64
_THRESHOLDS = (0.02, 0.5)
PHASE_WIDTH = 48


def to_image(kspace: np.ndarray, axes: tuple[int, ...] = (-2, -1)) -> np.ndarray:
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, norm="ortho"), axes)


def to_kspace(image: np.ndarray, axes: tuple[int, ...] = (-2, -1)) -> np.ndarray:
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes)


def centred(array: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """The last two axes, cropped or padded with zeros about index N // 2."""
    result = np.zeros((*array.shape[:-2], *sides), array.dtype)
    kept = np.minimum(array.shape[-2:], sides)
    source, target = (
        tuple(slice(n // 2 - k // 2, n // 2 - k // 2 + k) for n, k in zip(shape, kept, strict=True))
        for shape in (array.shape[-2:], sides)
    )
    result[..., target[0], target[1]] = array[..., source[0], source[1]]
    return result


def full_centre(mask: np.ndarray, most: int) -> tuple[int, int]:
    """The sides, up to `most`, of a fully sampled block about the centre of k-space, grown as evenly as it can be."""
    sides = [0, 0]
    for _ in range(most):
        for axis in (0, 1):
            grown = [max(1, side + (other == axis)) for other, side in enumerate(sides)]
            if grown[axis] <= most and centred(mask, tuple(grown)).all():
                sides = grown
    return sides[0], sides[1]


def espirit_width(mask: np.ndarray) -> int:
    return min(full_centre(mask, _MAX_ESPIRIT_WIDTH))


def coil_maps(kspace: np.ndarray, mask: np.ndarray, noise_std: float) -> np.ndarray:
    """Maps (K, H, W) whose squares sum to 1 at each pixel.

    With one coil, or too small a centre for ESPIRiT, they are the coils' blurred views, normalised.
    """
    peak, width = float(np.abs(kspace).max()) or 1.0, espirit_width(mask)
    kspace = (kspace / peak).astype(np.complex64)
    if len(kspace) == 1 or width < MIN_ESPIRIT_WIDTH or not kspace.any():
        return _unit(_blurred(kspace, full_centre(mask, PHASE_WIDTH if len(kspace) == 1 else _MAX_ESPIRIT_WIDTH)))
    maps = _espirit(kspace, width, noise_std / peak)
    return _in_phase(maps, _blurred(kspace, full_centre(mask, PHASE_WIDTH)))


def _espirit(kspace: np.ndarray, width: int, noise_std: float) -> np.ndarray:
    """Found on a coarse grid, since the maps are smooth and ESPIRiT holds a K×K matrix for each pixel."""
    # sigpy takes over a second to import, which other scans need not wait for.
    from sigpy.mri.app import EspiritCalib

    sides = kspace.shape[1:]
    coarse = centred(kspace, tuple(min(side, _ESPIRIT_GRID) for side in sides))
    # The first coil is the phase reference, so it must not be a dead one.
    order = np.argsort(-np.linalg.norm(coarse, axis=(1, 2)))
    kernel = min(6, width // 3)
    threshold = _above_noise(centred(coarse, (width, width)), kernel, noise_std)
    # Nothing is cropped: where a map is zero the scan says nothing, and the prior would fill the background.
    calibration = EspiritCalib(coarse[order], width, threshold, kernel, crop=0, max_iter=30, show_pbar=False)
    with np.errstate(invalid="ignore", divide="ignore"):
        maps = np.nan_to_num(calibration.run())[order.argsort()]
    maps = _in_phase(maps, _blurred(coarse, (width, width)))
    rows, columns = map(_interpolation, sides, coarse.shape[1:])
    return _unit(rows @ maps @ columns.T)


def _above_noise(centre: np.ndarray, kernel: int, noise_std: float) -> float:
    """The share of the calibration matrix's largest singular value that noise alone does not reach.

    With the usual fixed share, a noisy scan keeps kernels of noise, and its maps come out as noise too.
    """
    patches = np.lib.stride_tricks.sliding_window_view(centre, (kernel, kernel), (1, 2))
    matrix = patches.transpose(1, 2, 0, 3, 4).reshape(-1, len(centre) * kernel**2)
    reach = np.sqrt(2) * noise_std * np.sqrt(matrix.shape).sum()
    return float(np.clip(reach / np.linalg.norm(matrix, 2), *_THRESHOLDS))


def _interpolation(fine: int, coarse: int) -> np.ndarray:
    """Linear interpolation between two grids on one field of view, as a matrix."""
    places = ((np.arange(fine) - fine // 2) * coarse / fine + coarse // 2).clip(0, coarse - 1)
    return (1 - np.abs(places[:, None] - np.arange(coarse))).clip(min=0).astype(np.float32)


def _blurred(kspace: np.ndarray, widths: tuple[int, int]) -> np.ndarray:
    """Each coil's view, from a block of k-space under a Hann window."""
    rows, columns = (
        np.cos(np.pi * ((np.arange(side) - side // 2) / (max(width, 4) + 1)).clip(-0.5, 0.5)) ** 2
        for side, width in zip(kspace.shape[1:], widths, strict=True)
    )
    return to_image(kspace * np.outer(rows, columns).astype(np.float32))


def _in_phase(maps: np.ndarray, views: np.ndarray) -> np.ndarray:
    return maps * np.exp(1j * np.angle((maps.conj() * views).sum(0)))


def _unit(views: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(views, axis=0)
    return np.divide(views, length, out=np.full_like(views, len(views) ** -0.5), where=length > 0)
