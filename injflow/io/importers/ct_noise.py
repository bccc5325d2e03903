"""The noise of a CT scan: one level for all rays, or that of each ray's photons."""

import numpy as np

from injflow.physics.noise.counts import neighbours_mean
from injflow.physics.specs import Ct

_FITTED_VOLUME = 2**22
"""The most pixels times views for which the model's own error is measured."""
_LEAST_FREEDOM = 0.2
_SHADOW = 0.1
_MEDIAN_OF_NORMAL = 0.6745
_ABOUT_ONE = 1.4
"""Whole counts whose variance is within this factor of their mean are taken for single photons."""


def roughness(sinogram: np.ndarray) -> float:
    """The noise level of line integrals (detectors, angles), from second differences in the object's shadow."""
    rough, values = _differences(sinogram, sinogram)
    shadow = np.abs(values) >= _SHADOW * np.abs(values).max()
    return _spread(rough[shadow]) if max(sinogram.shape) > 2 else 0.0


def photon_size(through: np.ndarray, beam: np.ndarray) -> float | None:
    """What one photon adds to the counts (b, detectors, angles), or None if their noise is not that of photons.

    Photons have a variance in proportion to their mean. So the noise is compared between the brighter rays and the
    darker ones, with the other simple law, by which it is in proportion to the mean's square.
    """
    if min(through.shape[1:]) < 3:
        return None
    level = np.median(beam[beam > 0])
    counts = np.divide(through * level, beam, out=np.full_like(through, level), where=beam > 0)
    # The differences all but ignore a mean of nine entries, so that this ratio is not biased by its own divisor.
    rough, mean = _differences(counts, (8 * neighbours_mean(counts) + counts) / 9)
    lit = mean > 0
    if not lit.any():
        return None
    rough, mean = rough[lit] / np.sqrt(mean[lit]), mean[lit]
    bright, dim = mean >= np.quantile(mean, 0.6), mean <= np.quantile(mean, 0.3)
    size, dim_size = _spread(rough[bright]) ** 2, _spread(rough[dim]) ** 2
    if size < 1e-12 * level:
        return None
    if size < _ABOUT_ONE and size > 1 / _ABOUT_ONE and np.allclose(through, through.round(), rtol=0, atol=1e-3):
        return 1.0
    contrast = np.median(mean[dim]) / np.median(mean[bright])
    starved = np.mean(through < size / 2) > 0.01 and level < 1e3 * size
    return float(size) if starved or (contrast < 0.7 and dim_size > size * np.sqrt(contrast)) else None


def left_over(sinogram: np.ndarray, operator: Ct, noise_std: np.ndarray | None = None) -> float:
    """The level of white noise that would leave as much unexplained, or 0 where an image explains nearly anything.

    With `noise_std` for each ray, it is the level of what is clearly left beyond that noise.
    """
    step = -(-len(operator.array) * operator.image_shape[1] ** 2 // _FITTED_VOLUME)
    if operator.image_shape[1] ** 2 > _FITTED_VOLUME / 8:
        return 0.0
    import torch

    from injflow.io.importers.fitting import unexplained

    fewer = Ct.from_parts(operator.image_shape, operator.parts() | {"angles": operator.array[::step]})
    ones, y = torch.ones(1, *operator.image_shape, device="cpu"), sinogram[None, :, ::step]
    # Rays that miss the image say nothing of its error.
    seen = fewer.build(ones).forward(ones)[0].numpy() > 1
    white = np.random.default_rng(0).standard_normal(y.shape)
    stated = [] if noise_std is None else [white * noise_std[:, ::step]]
    freedom, left, *rest = np.square(unexplained(fewer, np.stack([white, y, *stated]))[:, seen], dtype=float).sum(1)
    if freedom <= _LEAST_FREEDOM * seen.sum():
        return 0.0
    return float(np.sqrt((left - sum(rest)) / freedom)) if left > 1.5 * sum(rest) else 0.0


def _differences(values: np.ndarray, beside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Second differences along the last two axes, which keep white noise's level, and `beside` cut to match."""
    rough = values.astype(float)
    for axis in (-2, -1):
        if values.shape[axis] > 2:
            rough, beside = np.diff(rough, 2, axis) / np.sqrt(6), np.delete(beside, [0, -1], axis)
    return rough, beside


def _spread(values: np.ndarray) -> float:
    """A standard deviation that ignores a few large values, such as the object's edges leave."""
    return float(np.median(np.abs(values)) / _MEDIAN_OF_NORMAL)
