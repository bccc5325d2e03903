"""Where the axis of a parallel beam falls on the detector.

About the true axis, the views' k-th moments are a trigonometric polynomial in the angle, of degree k and with k's
parity (Helgason and Ludwig). The first moment alone is the centre of mass. Matter that leaves the detector in some
views breaks these conditions, but only in ways that the geometry gives. So it counts as a Gaussian random field, whose
reach and strength are fitted beside the noise's level, and the axis is found by generalised least squares.
"""

import numpy as np
import scipy  # It loads a submodule on first use.

from injflow.io.importers.ct_noise import noise_law

_MOST_MOMENTS, _MOST_GROUPS, _HARMONICS = 24, 45, 128
_FIELDS = ((1.5, 3), (3.0, 1))
"""Of outer matter: how far it reaches, in the window's half-widths, and the power of the radius by which it thins."""
_STRENGTHS = np.logspace(-6, 8, 57)
"""Of that matter's largest variance, over the noise's."""
_LEAST_DETECTORS, _LEAST_VIEWS = 8, 4
_STEPS, _SETTLED, _GOOD_ENOUGH = 30, 0.002, 0.15
_SOFTENING = 3.0, 2.0
"""In detectors and in groups of views."""
_STEADY_MASS, _CLEAR_END = 0.03, 0.05
_NEARLY_OPPOSITE, _WHOLE_TURN = 20.0, 270.0
_LEAST_OVERLAP, _LEAST_WINDOW, _MANY_PAIRS = 0.2, 6, 8
"""Opposite views must share that much of the detector or, in a whole turn with this many pairs, so many detectors."""


def rotation_centre(sinogram: np.ndarray, degrees: np.ndarray) -> tuple[float, float]:
    """For a sinogram (detectors, angles), the detector's index and its standard error, which may be infinite."""
    sinogram, degrees, middle = sinogram.astype(float), degrees.astype(float), (len(sinogram) - 1) / 2
    if len(sinogram) < _LEAST_DETECTORS or len(degrees) < _LEAST_VIEWS or not np.ptp(sinogram):
        return middle, np.inf
    guesses = [each for each in (_from_mirror(sinogram, degrees), _from_mass(sinogram, degrees)) if each is not None]
    # With neither opposite views nor the whole object, outer matter can pass for any axis.
    if not guesses:
        return middle, np.inf
    window = 2 * min(guesses[-1], 2 * middle - guesses[-1]) + 1
    moments, found = _Moments(sinogram / np.ptp(sinogram), degrees, window), (middle, np.inf)
    for start in (*guesses, middle):
        if found[1] > _GOOD_ENOUGH:
            found = min(found, moments.fit(start), key=lambda each: each[1])
    # A narrow window has few moments, but a whole turn still has many mirror images in it.
    if found[1] > _GOOD_ENOUGH and np.ptp(degrees) > _WHOLE_TURN and abs(guesses[0] - found[0]) < 3 * found[1]:
        return guesses[0], found[1]
    return found


class _Moments:
    """Legendre moments of groups of neighbouring views, over the widest window about a trial axis.

    The `window` is about so many detectors wide, which bounds how many moments it can tell apart.
    """

    def __init__(self, sinogram: np.ndarray, degrees: np.ndarray, window: float) -> None:
        detectors, order = np.arange(len(sinogram)), np.argsort(degrees)
        groups = np.array_split(order, min(len(order), _MOST_GROUPS))
        self._least_window = (
            _LEAST_WINDOW - 2 if np.ptp(degrees) > _WHOLE_TURN else _LEAST_OVERLAP * (len(sinogram) - 1)
        )

        def pooled(values: np.ndarray) -> np.ndarray:
            return np.stack([values[:, group].mean(1) for group in groups], 1)

        views, count = (
            pooled(sinogram),
            min(_MOST_MOMENTS, len(groups) - 2, len(sinogram) // 4, max(2, int(window / 2))),
        )
        soft = scipy.ndimage.gaussian_filter(views, _SOFTENING, mode="nearest")
        self._views, self._soft = (scipy.interpolate.CubicSpline(detectors, each) for each in (views, soft))
        std = noise_law(sinogram, degrees).std(scipy.ndimage.gaussian_filter1d(sinogram, 2, 0))
        self._variances = pooled(std.clip(min=1e-6) ** 2) / [len(group) for group in groups]
        self._nodes = (np.arange(2 * len(sinogram)) + 0.5) / len(sinogram) - 1
        self._polynomials = _legendre(self._nodes, count).T
        waves = pooled(np.exp(1j * np.arange(_HARMONICS)[:, None] * np.deg2rad(degrees)))
        allowed = (waves[degree % 2 : degree + 1 : 2] for degree in range(1, count + 1))
        self._conditions = scipy.linalg.block_diag(
            *(scipy.linalg.null_space(np.concatenate([each.real, each.imag]), 1e-9).T for each in allowed)
        )
        products = (waves[:, :, None] * waves[:, None].conj()).real
        self._outer = [
            self._covariance(np.tensordot(_outer_matter(count, *each), products, (0, 0))) for each in _FIELDS
        ]

    def fit(self, centre: float) -> tuple[float, float]:
        """The axis that Newton's method reaches from `centre`, and its standard error."""
        if (places := self._window(centre)) is None:
            return centre, np.inf
        weighted = self._polynomials * self._variances[np.rint(places).astype(int)].T[:, None]
        blocks = np.moveaxis(weighted @ self._polynomials.T, 0, 2)
        noise = self._covariance(blocks[..., None] * np.eye(blocks.shape[2]))
        spectra = [scipy.linalg.eigh(outer, noise) for outer in self._outer]
        scales = np.stack([1 + _STRENGTHS[:, None] * values.clip(min=0) / values.max() for values, _ in spectra])
        bases, volumes = np.stack([vectors for _, vectors in spectra]), np.log(scales).mean(2)
        for _ in range(_STEPS):
            # The slope's own noise would pass for information, so that of softened views is the instrument.
            curves = self._views(places), self._views(places, 1), self._soft(places, 1)
            broken = np.stack([self._conditions @ (self._polynomials @ each).ravel() for each in curves]) @ bases
            levels = np.mean(broken[:, :1] ** 2 / scales, 2).clip(min=1e-300)
            field, strength = np.unravel_index(np.argmin(np.log(levels) + volumes), levels.shape)
            misfit, slope, power = broken[field] @ (broken[field, 2] / scales[field, strength])
            if slope <= 0:
                break
            centre -= misfit / slope
            if (places := self._window(centre)) is None:
                break
            if abs(misfit / slope) < _SETTLED:
                return float(centre), float(np.sqrt(levels[field, strength] * power) / slope)
        return float(centre), np.inf

    def _window(self, centre: float) -> np.ndarray | None:
        last = len(self._variances) - 1
        reach = min(centre, last - centre)
        return centre + reach * self._nodes if 2 * reach > self._least_window else None

    def _covariance(self, of_moments: np.ndarray) -> np.ndarray:
        """That of the conditions, from the moments' (K, K, groups, groups)."""
        return self._conditions @ of_moments.swapaxes(1, 2).reshape(self._conditions.shape[1], -1) @ self._conditions.T


def _legendre(places: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal, and without the constant, which a beam's flicker changes and the axis hardly does."""
    return (np.polynomial.legendre.legvander(places, count) * np.sqrt(np.arange(count + 1) + 0.5))[:, 1:]


def _outer_matter(count: int, reach: float, thinning: int) -> np.ndarray:
    """For each harmonic of the angle, the covariance (K, K) of the moments of random matter beyond the radius 1.

    A ring of radius r whose density goes as cos nφ has the projection cos(n arccos(t/r))·r/√(r² − t²).
    """
    radii = 1 + (reach - 1) * np.square((np.arange(32) + 0.5) / 32)[:, None]
    places, harmonics = np.cos((np.arange(128) + 0.5) * np.pi / 128), np.arange(_HARMONICS)[:, None, None]
    rings = np.cos(harmonics * np.arccos(places / radii)) * radii * np.sqrt((1 - places**2) / (radii**2 - places**2))
    moments = rings @ _legendre(places, count)
    return (moments * np.gradient(radii, axis=0) / radii**thinning).swapaxes(1, 2) @ moments / (1 + harmonics)


def _from_mass(sinogram: np.ndarray, degrees: np.ndarray) -> float | None:
    """A first guess. While the whole object is in view, its centre of mass traces c + a cos θ + b sin θ."""
    mass, angles = sinogram.sum(0), np.deg2rad(degrees)
    margin = max(1, len(sinogram) // 50)
    ends = max(abs(sinogram[:margin].mean()), abs(sinogram[-margin:].mean()))
    if mass.min() <= 0 or mass.std() > _STEADY_MASS * mass.mean() or ends > _CLEAR_END * sinogram.mean():
        return None
    design = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], 1)
    return float(np.linalg.lstsq(design, np.arange(len(sinogram)) @ sinogram / mass)[0][0])


def _from_mirror(sinogram: np.ndarray, degrees: np.ndarray) -> float | None:
    """A first guess. Views half a turn apart are mirror images about the axis: p(k) = q(2c − k)."""
    order = np.argsort(degrees % 360)
    turn = degrees[order] % 360
    after = np.searchsorted(turn, (turn + 180) % 360)
    candidates = np.stack([after - 1, after]) % len(turn)
    gaps = np.abs((turn[candidates] - turn) % 360 - 180)
    if gaps.min() > _NEARLY_OPPOSITE:
        return None
    sides, firsts = np.nonzero(gaps <= gaps.min() + 0.01)
    p, q = (
        scipy.ndimage.gaussian_filter1d(sinogram[:, order[views]], 1, 0)
        for views in (firsts, candidates[sides, firsts])
    )

    def summed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Over each trial axis's overlap, for each pair."""
        return scipy.signal.fftconvolve(first, second, axes=0)

    ones = np.ones_like(p)
    overlap = summed(ones, ones)
    power, total = summed(p * p, ones) + summed(ones, q * q), summed(p, ones) + summed(ones, q)
    misfit = power - 2 * summed(p, q)
    spread = power.sum(1) - total.sum(1) ** 2 / (2 * overlap.sum(1))
    least, faintest = (_LEAST_WINDOW, 1e-6) if len(firsts) >= _MANY_PAIRS else (_LEAST_OVERLAP * len(p), 0.01)
    usable = (overlap[:, 0] > least - 0.5) & (spread > faintest * spread.max())
    if not usable.any():
        return None
    mismatch = np.divide(misfit.sum(1), spread, out=np.full_like(spread, np.inf), where=usable)
    best = int(mismatch.argmin())
    before, at, beyond = mismatch[best - 1 : best + 2] if 0 < best < len(mismatch) - 1 else (np.inf,) * 3
    if not np.isfinite(before + beyond) or before + beyond <= 2 * at:
        return None
    return float(best + (before - beyond) / (2 * (before + beyond - 2 * at))) / 2
