"""One operator for each protocol, on which the held-out images are tried out for all the scans of a study.

It follows from a scan alone, and not from whichever came first, so that order and chunking do not matter.
"""

import math

import numpy as np

from injflow.physics.specs import OperatorSpec
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.mask import Mask
from injflow.physics.specs.mri import CENTRE_SHARE, sampled_lines

_NOISE_STEP = 2.0
"""The ratio between the noise levels that are tried out."""
_SHARE_STEP = 2**0.25
"""The same for the share of a mask that is measured."""
_NEIGHBOURS_APART = 0.05
"""How far a mask's neighbouring pixels may be correlated, for it to count as random."""


def stand_in(operator: OperatorSpec) -> OperatorSpec:
    """One scan's operator, with typical parts in place of its own coil maps and random mask. Other parts are kept."""
    operator = operator.as_given()
    parts, sides = operator.parts(), operator.image_shape[1:]
    for name in operator.per_image:
        parts[name] = own = parts[name][0]
        if name == "coil_maps":
            parts[name] = ring_of_coils(len(own), sides).astype(np.complex64)
        elif name == "mask":
            parts[name] = _typical_pixels(own) if isinstance(operator, Mask) else _typical_lines(own)
    return operator.from_parts(operator.image_shape, parts)


def typical_noise(level: float) -> float:
    """The nearest noise level that is tried out."""
    return _nearest(level, _NOISE_STEP)


def _typical_lines(mask: np.ndarray) -> np.ndarray:
    """For whole lines of k-space that include its centre."""
    if not (mask == mask[0]).all():
        return _typical_lines(mask.T).T if (mask[:, 0] == mask.T).all() else mask
    lines, half = mask[0], int(mask[0].sum() * CENTRE_SHARE / 4)
    if not lines[len(lines) // 2 - half : len(lines) // 2 + half + 1].all():
        return mask
    typical = sampled_lines(len(lines), 1 / _nearest(lines.mean(), _SHARE_STEP), np.random.default_rng(0))
    return np.broadcast_to(typical, mask.shape)


def _typical_pixels(mask: np.ndarray) -> np.ndarray:
    """For pixels that are missing one by one, and not in holes."""
    share = mask.mean()
    together = max((mask[1:] & mask[:-1]).mean(), (mask[:, 1:] & mask[:, :-1]).mean())
    if together - share**2 > (_NEIGHBOURS_APART + 6 / math.sqrt(mask.size)) * share * (1 - share):
        return mask
    return np.random.default_rng(0).random(mask.shape) < _nearest(share, _SHARE_STEP)


def _nearest(value: float, step: float) -> float:
    return step ** round(math.log(value, step))
