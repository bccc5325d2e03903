"""The noise of a CT scan: how it grows with the line integrals, or what one photon adds to the counts.

Both are read from the finest differences between rays, where the object has least. A scintillator spreads each photon
over several detectors, which hides noise from those differences, so they are scaled to the noise of broad features.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # It loads a submodule on first use.
from numpy.lib.stride_tricks import sliding_window_view

from injflow.physics.noise.counts import neighbours_mean
from injflow.physics.specs import Ct

_FITTED_VOLUME = 2**22
"""The most pixels times views for which the model's own error is measured."""
_LEAST_FREEDOM = 0.2
_MEDIAN_OF_NORMAL = 0.6745
_ABOUT_ONE = 1.4
"""Whole counts whose variance is within this factor of their mean are taken for single photons."""
_DETECTOR_ORDER, _VIEW_ORDER = 12, 10
"""Of the differences that find fine noise along the detector, and broad noise across the views."""
_MOST_RAYS, _BANDS, _LEAST_IN_BAND = 30_000, 12, 20
_QUIET_SHARE = 0.3
_TAILS, _SCALE_OF_NORMAL = 6, 0.8753
"""The degrees of freedom of the Student's t that is fitted, and the scale that it finds in a standard normal."""
_MOST_GROWTH = 14.0
"""Of the variance's logarithm, from the least line integral to the largest."""
_CLEAR_GAIN, _CLEAR_RISE = 30.0, 1.2
"""Noise grows if that gains so much log-likelihood, and if its level rises by this factor."""
_BROAD, _PER_STEP = 4.0, 2.0
"""A broad feature's least width: in detectors, and in the distances that the field's edge moves between views."""
_WORST_ERROR = 0.15
"""The relative error of the noise of broad features beyond which only its lower bound is taken."""
_SHAKES = (0.0, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0, 4.0)
"""The standard deviations of the views' shifts that are tried, in detectors."""
_SPOT = 10.0
"""A lone reading's distance from its neighbours, over the median one about it: nearly seven standard deviations."""
_FINEST = 0.75
"""Detail is too fine for an image from this share of its Nyquist frequency on."""
_CLEARLY_MORE = 1.5


@dataclass(frozen=True)
class NoiseLaw:
    """The variance floor + open_beam·exp(growth·p) of a ray whose line integral is p."""

    floor: float
    open_beam: float = 0.0
    growth: float = 0.0

    def std(self, integrals: np.ndarray) -> np.ndarray:
        return np.sqrt(self.floor + self.open_beam * np.exp(self.growth * np.asarray(integrals, float)))


def without_spots(readings: np.ndarray) -> np.ndarray:
    """Readings (…, detectors, rising angles), with the local median for each that stands far out, as a zinger does."""
    if min(readings.shape[-2:]) < 7:
        return readings

    def medians(values: np.ndarray, *size: int) -> np.ndarray:
        return scipy.ndimage.median_filter(values, (1,) * (values.ndim - 2) + size, mode="mirror")

    usual = medians(medians(abs(readings - neighbours_mean(readings)), 7, 1), 1, 7)
    # Where views are few, the object's edge can stand out from the next views, but not from its own.
    in_view = medians(readings, 5, 1)
    distance = np.minimum(abs(readings - in_view), abs(readings - medians(readings, 3, 3)))
    return np.where(distance > _SPOT * usual.clip(min=np.quantile(usual, 0.25)), in_view, readings)


def noise_law(sinogram: np.ndarray, degrees: np.ndarray) -> NoiseLaw:
    """The noise of line integrals (detectors, angles) in any units. It is flat unless it clearly grows."""
    if max(sinogram.shape) < 3:
        return NoiseLaw(0.0)
    order = np.argsort(degrees, kind="stable")
    sinogram = sinogram[:, order].astype(float)
    smooth = scipy.ndimage.gaussian_filter(sinogram, (1.5, 0.6))
    law = _fitted(*_quiet_differences(sinogram, smooth))
    if not law.floor + law.open_beam:
        return law
    factor = _hidden_by_blur(sinogram[None], law.std(smooth)[None], degrees[order]) ** 2
    return NoiseLaw(factor * law.floor, factor * law.open_beam, law.growth)


def photon_size(through: np.ndarray, beam: np.ndarray, degrees: np.ndarray) -> float | None:
    """What one photon adds to the counts (b, detectors, angles), or None if their noise is not that of photons.

    Photons have a variance in proportion to their mean. So the noise is compared between the brighter rays and the
    darker ones, with the other simple law, by which it is in proportion to the mean's square.
    """
    if min(through.shape[1:]) < 3:
        return None
    level = np.median(beam[beam > 0])
    counts = np.divide(through * level, beam, out=np.full_like(through, level), where=beam > 0)
    order = np.argsort(degrees, kind="stable")
    counts = without_spots(counts[..., order])
    # The differences all but ignore a mean of nine entries, so that this ratio is not biased by its own divisor.
    smooth = (8 * neighbours_mean(counts) + counts) / 9
    rough, mean = _differences(counts, smooth)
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
    if not starved and (contrast >= 0.7 or dim_size <= size * np.sqrt(contrast)):
        return None
    return float(size * _hidden_by_blur(counts, np.sqrt(size * smooth.clip(min=size)), degrees[order]) ** 2)


def left_over(sinogram: np.ndarray, operator: Ct, noise_std: np.ndarray) -> float:
    """The level of white noise that stands for what an image of this size cannot represent, beyond each ray's noise.

    It is what the best image clearly leaves unexplained, apart from anything common to a view or to a detector. It
    never exceeds the views' own finest detail, which no fault of the geometry adds to. So a fault stays in the misfit.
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
    left = unexplained(fewer, np.stack([white, y, white * noise_std[:, ::step]]))
    for axis in (-2, -1):
        left = left - left.mean(axis, keepdims=True)
    freedom, misfit, noise = np.square(left[:, seen], dtype=float).sum(1)
    if freedom <= _LEAST_FREEDOM * seen.sum() or misfit <= _CLEARLY_MORE * noise:
        return 0.0
    first = int(_FINEST * len(sinogram) * min(1, operator.geometry.pitch))
    fine = scipy.fft.dct(sinogram.astype(float), norm="ortho", axis=0)[first:]
    detail = (np.square(fine).mean() - np.square(noise_std).mean()) * len(fine) / len(sinogram)
    return float(np.sqrt(np.clip(detail, 0, (misfit - noise) / freedom)))


def _quiet_differences(sinogram: np.ndarray, smooth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the finest differences, and the line integral about each.

    Among rays of like integrals, those are kept where the object is plainest. That is judged at a coarser scale, whose
    noise is independent of theirs.
    """
    # Air that was masked or clipped holds no noise, and nor do rays that all lost their last photon.
    clipped = scipy.ndimage.uniform_filter(np.isin(sinogram, [0, sinogram.max()]).astype(float), (9, 3)) > 0.25
    detail = scipy.ndimage.uniform_filter(scipy.ndimage.gaussian_laplace(sinogram, 1.2, axes=0) ** 2, (9, 3))
    rough, beside = _differences(sinogram, np.stack([smooth, detail, clipped]))
    usable = np.flatnonzero(beside[2] == 0)
    usable = np.random.default_rng(0).permutation(usable)[:_MOST_RAYS]
    rough, integrals, detail = (values.ravel()[usable] for values in (rough, *beside[:2]))
    if len(usable) < _BANDS * _LEAST_IN_BAND:
        return rough, integrals
    bands = np.array_split(np.argsort(integrals), _BANDS)
    quiet = np.concatenate([band[np.argsort(detail[band])[: int(_QUIET_SHARE * len(band))]] for band in bands])
    return rough[quiet], integrals[quiet]


def _fitted(rough: np.ndarray, integrals: np.ndarray) -> NoiseLaw:
    """The likeliest law under Student's t, which ignores what edges remain."""
    unit = _spread(rough) if len(rough) else 0.0
    if len(rough) < _BANDS * _LEAST_IN_BAND or not unit or not np.ptp(integrals):
        return NoiseLaw(unit**2)
    middle, span = integrals.mean(), np.ptp(integrals)
    rays = np.square(rough / unit / _SCALE_OF_NORMAL), (integrals - middle) / span
    flat, growing = (
        scipy.optimize.minimize(_cost, [-1, -1, most / 4], rays, jac=True, bounds=[(-12, 8), (-12, 8), (0, most)])
        for most in (0, _MOST_GROWTH)
    )
    growth = float(growing.x[2] / span)
    # Values far from zero are no line integrals, and their open beam would overflow.
    if len(rough) * (flat.fun - growing.fun) > _CLEAR_GAIN and growth * abs(middle) < 2 * _MOST_GROWTH:
        floor, rising = unit**2 * np.exp(growing.x[:2])
        law = NoiseLaw(float(floor), float(rising * np.exp(-growth * middle)), growth)
        if law.std(integrals.max()) > _CLEAR_RISE * law.std(integrals.min()):
            return law
    return NoiseLaw(float(unit**2 * np.exp(flat.x[:2]).sum()))


def _cost(parameters: np.ndarray, squares: np.ndarray, places: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean negative log-likelihood for the squared scale exp(a) + exp(b + c·place), and its gradient."""
    floor, rising = np.exp(parameters[0]), np.exp(parameters[1] + parameters[2] * places)
    ratio = squares / (_TAILS * (floor + rising))
    slope = (1 - (_TAILS + 1) * ratio / (1 + ratio)) / (floor + rising)
    value = np.mean(np.log(floor + rising) + (_TAILS + 1) * np.log1p(ratio))
    return value / 2, np.array([slope.mean() * floor, np.mean(slope * rising), np.mean(slope * rising * places)]) / 2


def _hidden_by_blur(values: np.ndarray, std: np.ndarray, degrees: np.ndarray) -> float:
    """By what factor the noise of broad features exceeds `std`, in (b, detectors, rising angles), or 1 if not clearly.

    A feature that is much broader than its movement from one view to the next changes smoothly with the angle. So
    whatever a local polynomial in the angle leaves of it is noise, or comes from views that shake or flicker. Those
    leave most where the views are steep or bright, and so the likeliest amount of each is set aside.
    """
    detectors, windows = values.shape[1], len(degrees) - _VIEW_ORDER
    if windows < 1:
        return 1.0
    width = max(_BROAD, _PER_STEP * detectors / 2 * np.deg2rad(np.quantile(np.diff(degrees), 0.9)))
    reach = int(3 * width)
    if detectors <= 3 * reach:
        return 1.0
    near = sliding_window_view(degrees.astype(float), _VIEW_ORDER + 1)
    near = (near - near.mean(1, keepdims=True)) / np.ptp(near, axis=1, keepdims=True).clip(min=1e-9)
    across = np.linalg.svd(np.polynomial.legendre.legvander(2 * near, _VIEW_ORDER - 1)).U[..., -1]
    steps = np.arange(-reach, reach + 1) / width
    along = steps * (1 - (steps / 3) ** 2) ** 4

    def broad(array: np.ndarray, power: int = 1) -> np.ndarray:
        return scipy.ndimage.correlate1d(array**power, along**power, 1)[:, reach : -reach : int(width / 2)]

    def changing(array: np.ndarray, power: int = 1) -> np.ndarray:
        return np.einsum("bdwk,wk->bdw", sliding_window_view(array, _VIEW_ORDER + 1, 2), across**power)

    variance = changing(broad(std, 2), 2)
    ratios = changing(broad(values)) / np.sqrt(variance)
    # A change of dose multiplies counts. One of a tenth is as much as a shift by a detector does.
    shaken, flickering = (
        changing(broad(each) ** 2, 2) / variance for each in (np.gradient(values, axis=1), values / 10)
    )
    trials = (np.sqrt(1 + shake**2 * pattern) for pattern in (shaken, flickering) for shake in _SHAKES)
    scales = min(trials, key=lambda scales: np.log(scales).mean() + np.log(np.abs(ratios / scales).mean() + 1e-300))
    # Neighbouring ratios share their noise, so the broader the feature, the fewer samples they are worth.
    factor, error = _spread(ratios / scales), np.sqrt(6 * width / int(width / 2) / np.sum(scales**-2.0))
    if (least := float(factor * np.exp(-max(3 * error, 0.1)))) <= 1:
        return 1.0
    return factor if error < _WORST_ERROR else least


def _differences(values: np.ndarray, beside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Differences along the last two axes, which keep white noise's level, and `beside` cut to match."""
    rough = values.astype(float)
    for axis, most in ((-2, _DETECTOR_ORDER), (-1, 2)):
        if values.shape[axis] > 2:
            order = min(most, 2 * max(1, values.shape[axis] // 8))
            rough = np.diff(rough, order, axis) / np.sqrt(scipy.special.comb(2 * order, order))
            beside = np.take(beside, order // 2 + np.arange(rough.shape[axis]), axis)
    return rough, beside


def _spread(values: np.ndarray) -> float:
    """A standard deviation that ignores a few large values, such as the object's edges leave."""
    return float(np.median(np.abs(values)) / _MEDIAN_OF_NORMAL)
