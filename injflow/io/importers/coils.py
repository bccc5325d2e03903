"""The coils' k-space and their images, in NumPy alone, so that a scan is read and described without torch."""

import numpy as np
from numpy import fft

from injflow.physics.centre import central


def to_image(kspace: np.ndarray, axes: tuple[int, ...] = (-2, -1)) -> np.ndarray:
    """The centred orthonormal inverse Fourier transform."""
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, norm="ortho"), axes)


def to_kspace(image: np.ndarray, axes: tuple[int, ...] = (-2, -1)) -> np.ndarray:
    """The centred orthonormal Fourier transform."""
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes)


def centred(array: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """The last two axes, cropped or padded with zeros about index N // 2. It is not copied if it has these sides."""
    if array.shape[-2:] == tuple(sides):
        return array
    result, kept = np.zeros((*array.shape[:-2], *sides), array.dtype), tuple(map(min, array.shape[-2:], sides))
    central(result, kept)[...] = central(array, kept)
    return result


def blurred_views(kspace: np.ndarray, widths: tuple[int, int]) -> np.ndarray:
    """Each coil's image (K, H, W), from a central block of these widths, over the largest sample's size."""
    rows, columns = (
        np.cos(np.pi * ((np.arange(side) - side // 2) / (max(width, 4) + 1)).clip(-0.5, 0.5), dtype=np.float32) ** 2
        for side, width in zip(kspace.shape[1:], widths, strict=True)
    )
    peak = float(np.abs(kspace).max()) or 1.0
    return to_image((kspace / peak).astype(np.complex64) * np.outer(rows, columns))
