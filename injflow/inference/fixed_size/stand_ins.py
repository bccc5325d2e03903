"""A typical operator for each protocol, so that a study's scans share one computation of the held-out statistics.

It is a function of the scan alone, so the order of the scans and their chunking do not change any result.
"""

import math

import numpy as np

from injflow.physics.specs import OperatorSpec
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.mask import Mask
from injflow.physics.specs.mri import CENTRE_SHARE, sampled_lines

_NOISE_STEP = 2.0
"""Noise levels are rounded to a power of this."""
_SHARE_STEP = 2**0.25
"""The share of a mask that is measured is rounded to a power of this."""
_NEIGHBOURS_APART = 0.05
"""How far a mask's neighbouring pixels may be correlated, for it to count as random."""


def stand_in(operator: OperatorSpec) -> OperatorSpec:
    """One scan's operator, with typical parts in place of its own coil maps and random mask. Other parts are kept."""
    operator = operator.as_given()
    parts = operator.parts()
    sides = operator.image_shape[1:]
    for name in operator.per_image:
        parts[name] = part = parts[name][0]
        if name == "coil_maps":
            parts[name] = ring_of_coils(len(part), sides).astype(np.complex64)
        elif name == "mask":
            parts[name] = _typical_pixels(part) if isinstance(operator, Mask) else _typical_lines(part)
    return operator.from_parts(operator.image_shape, parts)


def typical_noise(level: float) -> float:
    """The rounded noise level that stands in for this one."""
    return _nearest(level, _NOISE_STEP)


def _typical_lines(mask: np.ndarray) -> np.ndarray:
    """A fixed mask that measures a similar share, if this is whole lines that include the centre. Else the mask."""
    if not (mask == mask[0]).all():
        return _typical_lines(mask.T).T if (mask[:, 0] == mask.T).all() else mask
    lines = mask[0]
    half = int(lines.sum() * CENTRE_SHARE / 4)
    if not lines[len(lines) // 2 - half : len(lines) // 2 + half + 1].all():
        return mask
    typical = sampled_lines(len(lines), 1 / _nearest(lines.mean(), _SHARE_STEP), np.random.default_rng(0))
    return np.broadcast_to(typical, mask.shape)


def _typical_pixels(mask: np.ndarray) -> np.ndarray:
    """A fixed mask that measures a similar share, if this one's pixels are missing independently. Else the mask."""
    share = mask.mean()
    together = max((mask[1:] & mask[:-1]).mean(), (mask[:, 1:] & mask[:, :-1]).mean())
    if together - share**2 > (_NEIGHBOURS_APART + 6 / math.sqrt(mask.size)) * share * (1 - share):
        return mask
    return np.random.default_rng(0).random(mask.shape) < _nearest(share, _SHARE_STEP)


def _nearest(value: float, step: float) -> float:
    return step ** round(math.log(value, step))
