"""Where the axis of a parallel beam falls on the detector."""

import numpy as np
import scipy  # It loads a submodule on first use.

_STEADY_MASS = 0.03
_CLEAR_EDGE = 0.05
_WORST_ERROR = 0.5
_NEARLY_OPPOSITE = 3.0
_LEAST_OVERLAP = 0.25


def rotation_centre(sinogram: np.ndarray, degrees: np.ndarray) -> tuple[float, str] | None:
    """For a sinogram (detectors, angles), the detector's index and how it was found, if the views can tell."""
    if (centre := _from_mass(sinogram.astype(float), np.deg2rad(degrees.astype(float)))) is not None:
        return centre, "from each view's centre of mass"
    if (centre := _from_mirror(sinogram.astype(float), degrees)) is not None:
        return centre, "by mirroring opposite views"
    return None


def _from_mass(sinogram: np.ndarray, angles: np.ndarray) -> float | None:
    """While the whole object is in view, its centre of mass traces c + a cos θ + b sin θ."""
    mass, margin = sinogram.sum(0), max(1, len(sinogram) // 50)
    edges = max(abs(sinogram[:margin].mean()), abs(sinogram[-margin:].mean()))
    if len(angles) < 4 or mass.min() <= 0 or mass.std() > _STEADY_MASS * mass.mean():
        return None
    if edges > _CLEAR_EDGE * sinogram.mean():
        return None
    design = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], 1)
    traced, inverse = np.arange(len(sinogram)) @ sinogram / mass, np.linalg.pinv(design)
    scatter = np.linalg.norm(traced - design @ inverse @ traced) / np.sqrt(len(angles) - 3)
    # The scatter is mostly smooth, from beam hardening, so it does not average out over the views.
    error = scatter * np.abs(inverse[0]).sum()
    trusted = np.linalg.matrix_rank(design) == 3 and error < max(_WORST_ERROR, 0.003 * len(sinogram))
    return float(inverse[0] @ traced) if trusted else None


def _from_mirror(sinogram: np.ndarray, degrees: np.ndarray) -> float | None:
    """Views half a turn apart are mirror images about the axis: p(k) = q(2c − k)."""
    order = np.argsort(degrees % 360)
    turn = degrees[order] % 360
    after = np.searchsorted(turn, (turn + 180) % 360)
    candidates = np.stack([after - 1, after]) % len(turn)
    gaps = np.abs((turn[candidates] - turn) % 360 - 180)
    side, first = np.unravel_index(gaps.argmin(), gaps.shape)
    if gaps.min() > _NEARLY_OPPOSITE:
        return None
    p, q = (scipy.ndimage.gaussian_filter1d(sinogram[:, order[view]], 1) for view in (first, candidates[side, first]))
    ones = np.ones_like(p)
    overlap = np.convolve(ones, ones)
    power = np.convolve(p * p, ones) + np.convolve(ones, q * q)
    spread = power - (np.convolve(p, ones) + np.convolve(ones, q)) ** 2 / (2 * overlap)
    usable = (overlap >= _LEAST_OVERLAP * len(p)) & (spread > 0.01 * spread.max())
    if not usable.any():
        return None
    mismatch = np.divide(power - 2 * np.convolve(p, q), spread, out=np.full_like(power, np.inf), where=usable)
    best = int(mismatch.argmin())
    before, at, beyond = mismatch[best - 1 : best + 2] if 0 < best < len(mismatch) - 1 else (np.inf,) * 3
    if not np.isfinite(before + beyond) or before + beyond <= 2 * at:
        return None
    return float(best + (before - beyond) / (2 * (before + beyond - 2 * at))) / 2
