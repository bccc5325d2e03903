"""The noise of an MRI scan, and the error that is made by taking its image for real.

All levels are standard deviations of the real or the imaginary part of one sample.
"""

import numpy as np
import torch

from injflow.io.importers.coils import to_image
from injflow.io.importers.fitting import residual
from injflow.physics.operators import Mri

_EDGE_SHARE = 0.15
_EVEN = 1.03
_UNEVEN = 1.3
_DAMPING = 1e-3
_RING_GROWTH = 1.4
_LEAST_FREEDOM = 20
_CLEARLY_MORE = 1.3


class Edge:
    """The covariance between coils of the outermost samples, gathered over slices."""

    def __init__(self, coils: int) -> None:
        self._products = np.zeros((coils, coils), complex)
        self._inner_power, self._peakedness, self.count = 0.0, 0.0, 0

    def add(self, kspace: np.ndarray, mask: np.ndarray) -> None:
        count = int(_EDGE_SHARE * mask.sum())
        inwards = np.flatnonzero(mask)[np.argsort(-_radius(mask.shape)[mask])]
        samples = kspace.reshape(len(kspace), -1).astype(complex)
        self._inner_power += np.linalg.norm(samples[:, inwards[2 * count : 3 * count]]) ** 2
        samples[:, inwards[count:]] = samples[:, ~mask.ravel()] = 0
        products = samples[:, inwards[:count]] @ samples[:, inwards[:count]].conj().T
        self._products += products
        self.count += count
        if products.any():
            # The mean square of the power in these samples' image, over what Gaussian noise would give.
            power = np.square(np.abs(to_image(samples.reshape(kspace.shape)))).sum(0) * mask.size
            self._peakedness += (
                count * np.mean(power**2) / (np.trace(products).real ** 2 + np.linalg.norm(products) ** 2)
            )

    @property
    def covariance(self) -> np.ndarray:
        return self._products / max(1, self.count)

    @property
    def is_noise(self) -> bool:
        """Noise is even over k-space and the image. Signal falls outwards in one, and lies on edges in the other."""
        chance = 1 / np.sqrt(max(1, self.count))
        level = self._inner_power < (_EVEN + 3 * chance) * np.trace(self._products).real
        return bool(level and self._peakedness < (_EVEN + 2 * chance) * self.count)

    @property
    def level(self) -> float:
        """Too high, where there is signal at the edge."""
        return float(np.sqrt(np.trace(self.covariance).real / len(self.covariance) / 2))


def whitening(covariance: np.ndarray, samples: float) -> np.ndarray | None:
    """The mixing of coils that makes their noise independent and equal, and keeps its total power.

    Of all such, the symmetric one changes the coils least. It is None where the noise is white, as far as this many
    samples can tell.
    """
    if samples < 10 * len(covariance):
        return None
    powers, modes = np.linalg.eigh(covariance)
    # A dead or repeated coil leaves a mode with neither noise nor signal, which is not to be amplified.
    live = powers > 1e-6 * powers.max()
    chance = np.sqrt(len(covariance) / samples)
    if not live.any() or powers.max() / powers[live].min() < _UNEVEN * ((1 + chance) / (1 - chance)) ** 2:
        return None
    gains = np.sqrt(powers.mean() / powers[live])
    return ((modes[:, live] * gains) @ modes[:, live].conj().T).astype(np.complex64)


def error_levels(y: np.ndarray, operator: Mri, edge_level: float) -> np.ndarray:
    """The level (H, W) of noise and model error together, for one image's y, in rings about the centre of k-space.

    What the best real image leaves of y is compared with what it leaves of white noise, since with few samples a fit
    absorbs most of either. A ring whose error is not clearly above the noise gets the noise level.
    """
    physics = operator.physics(torch.device("cpu"))
    white = np.random.default_rng(0).standard_normal(y.shape, np.float32) * operator.array
    left, freedom = (np.square(residual(physics, data, _DAMPING), dtype=float).sum((0, 1)) for data in (y, white))
    radius = _radius(left.shape) * min(left.shape)
    rings = (np.log(np.maximum(radius, 2) / 2) / np.log(_RING_GROWTH)).astype(int).ravel()
    left, freedom = np.bincount(rings, left.ravel()), np.bincount(rings, freedom.ravel())
    known = np.flatnonzero(freedom > _LEAST_FREEDOM)
    if len(known) == 0:
        return np.full(radius.shape, edge_level, np.float32)
    levels = np.sqrt(left[known] / freedom[known])
    outer = known[-3:]
    noise = min(edge_level, np.sqrt(left[outer].sum() / freedom[outer].sum()))
    levels = np.where(levels > noise * (_CLEARLY_MORE + 2 / np.sqrt(freedom[known])), levels, noise)
    return np.interp(rings, known, levels).reshape(radius.shape).astype(np.float32)


def _radius(sides: tuple[int, ...]) -> np.ndarray:
    """Each sample's distance from the centre, in cycles per pixel."""
    rows, columns = ((np.arange(side) - side // 2) / side for side in sides)
    return np.hypot(rows[:, None], columns)
