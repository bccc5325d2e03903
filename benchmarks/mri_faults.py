"""Raw MRI scans with simulated motion and gradient delays, made without the product's operators."""

import finufft
import numpy as np


def at_points(coil_images: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The k-space (K, …) of coil images (K, H, W) at `points` (…, 2), in cycles per field of view."""
    sides = coil_images.shape[1:]
    down, across = (2 * np.pi * points[..., axis].ravel() / sides[axis] for axis in (0, 1))
    samples = finufft.nufft2d2(down, across, np.ascontiguousarray(coil_images, complex), eps=1e-6, nthreads=1)
    return samples.reshape(-1, *points.shape[:-1]) / np.sqrt(np.prod(sides))


def moved(coil_images: np.ndarray, mask: np.ndarray, translations: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """The measured columns of k-space, where the k-th is in shot k mod N, and each shot has its own pose.

    The object is turned anticlockwise by `degrees` (N,), and then moved by `translations` (N, 2), down and across.
    """
    sides = np.array(mask.shape)
    shots = (np.cumsum(mask.any(0)) - 1) % len(degrees)
    frequencies = (np.moveaxis(np.indices(mask.shape), 0, -1) - sides // 2) / sides
    turned = (frequencies[..., 0] + 1j * frequencies[..., 1]) * np.exp(-1j * np.deg2rad(degrees[shots]))
    points = np.stack([turned.real, turned.imag], -1)
    phase = np.exp(-2j * np.pi * (frequencies * translations[shots]).sum(-1))
    return (at_points(coil_images, points * sides) * phase * mask).astype(np.complex64)


def poses(shots: int, pixels: float, degrees: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Normal translations and turns of these root mean squares. The first shot has none."""
    later = np.arange(shots) > 0
    return rng.normal(0, pixels / 2**0.5, (shots, 2)) * later[:, None], rng.normal(0, degrees, shots) * later


def delayed(spokes: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """Where the samples of straight `spokes` (shots, samples, 2) lie, if each gradient lags by its delay in samples."""
    return spokes - (spokes[:, 1:2] - spokes[:, :1]) * delays
