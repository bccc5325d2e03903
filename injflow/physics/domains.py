"""Telling the axes of an MRI array that run through k-space from those that run through an image."""

import numpy as np

_STRONGEST_LINES = 4
_FULLY_SAMPLED = 0.9
"""An axis with less than this share of the samples between its ends is undersampled, as only k-space is."""
_TAIL_RATIO = 1.3
"""Chosen on simulated scans: objects down to an eighth of the field, with steep phase, noise and several masks."""


def strongest_lines(samples: np.ndarray, axis: int) -> np.ndarray:
    """Of the coils' samples (K, H, W), the few lines along an axis (0 or 1) that hold most power, as (K, lines, n)."""
    lines = np.moveaxis(samples, axis + 1, -1)
    power = np.square(np.abs(lines), dtype=float).sum((0, 2))
    return lines[:, np.argsort(power)[-_STRONGEST_LINES:]]


def line_power(lines: np.ndarray) -> np.ndarray:
    """The power of the lines (…, n) at each of the n places."""
    return np.square(np.abs(lines), dtype=float).reshape(-1, lines.shape[-1]).sum(0)


def runs_through_image(lines: np.ndarray) -> bool:
    """Whether the lines (…, n) run through an image, and not through k-space.

    An object's power is a plateau, and its spectrum's is a peak with long tails, whatever the object's size. So the
    lines are an image's if their Fourier transform clearly has the longer tails.
    """
    given = line_power(lines)
    transformed = line_power(np.fft.fft(lines.astype(complex), norm="ortho"))
    measured = np.flatnonzero(given)
    if len(measured) == 0 or len(measured) < _FULLY_SAMPLED * (np.ptp(measured) + 1):
        return False
    share = len(measured) / len(given)
    noise = min(np.quantile(given[measured], 0.1) * share, np.quantile(transformed, 0.1))
    return _tail_length(transformed - 2 * noise) > _TAIL_RATIO * _tail_length(given - 2 * noise / share)


def _tail_length(power: np.ndarray) -> float:
    """The width at the foot, (Σ √p)², over the width at the top, 1/Σ p², for p that sums to 1. A plateau has 1."""
    if power.max() <= 0:
        return 1.0
    shares = power.clip(min=0) / power.clip(min=0).sum()
    return float(np.sqrt(shares).sum() ** 2 * np.square(shares).sum())
