"""The noise at the edge of an MRI scan's k-space, and the mixing of coils that whitens it.

All levels are standard deviations of the real or the imaginary part of one sample.
"""

from functools import lru_cache

import numpy as np

from injflow.io.importers.coils import to_image

_EDGE_SHARE = 0.15
_EVEN = 1.03
_UNEVEN = 1.3


class Edge:
    """The covariance between coils of the outermost samples, gathered over slices."""

    def __init__(self, coils: int) -> None:
        self._products = np.zeros((coils, coils), complex)
        self._inner_power, self.count = 0.0, 0
        self._peakedness, self._pictured = 0.0, 0

    def add(self, kspace: np.ndarray, mask: np.ndarray, pictured: bool = False) -> None:
        """A `pictured` slice also has these samples' image looked at, which costs far more. A few suffice."""
        count, order = int(_EDGE_SHARE * np.count_nonzero(mask)), _inwards(mask.shape)
        inwards, samples = order[mask.ravel()[order]], kspace.reshape(len(kspace), -1)
        self._inner_power += np.linalg.norm(samples.take(inwards[2 * count : 3 * count], 1).astype(complex)) ** 2
        outer = samples.take(inwards[:count], 1).astype(complex)
        products = outer @ outer.conj().T
        self._products += products
        self.count += count
        self._pictured += count * pictured
        if pictured and products.any():
            # The mean square of the power in these samples' image, over what Gaussian noise would give.
            total, alone = np.trace(products).real, np.zeros(samples.shape, np.complex64)
            alone[:, inwards[:count]] = outer / np.sqrt(total)
            power = np.square(np.abs(to_image(alone.reshape(kspace.shape)))).sum(0) * mask.size
            self._peakedness += count * np.mean(power**2) / (1 + np.linalg.norm(products / total) ** 2)

    @property
    def covariance(self) -> np.ndarray:
        return self._products / max(1, self.count)

    @property
    def is_noise(self) -> bool:
        """Noise is even over k-space and the image. Signal falls outwards in one, and lies on edges in the other."""
        level = self._inner_power < (_EVEN + 3 / np.sqrt(max(1, self.count))) * np.trace(self._products).real
        return bool(level and self._peakedness < (_EVEN + 2 / np.sqrt(max(1, self._pictured))) * self._pictured)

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


def radius(sides: tuple[int, ...]) -> np.ndarray:
    """Each sample's distance from the centre, in cycles per pixel."""
    rows, columns = ((np.arange(side) - side // 2) / side for side in sides)
    return np.hypot(rows[:, None], columns)


@lru_cache(2)
def _inwards(sides: tuple[int, ...]) -> np.ndarray:
    """The flat indices of k-space, from the outermost."""
    return np.argsort(-radius(sides), None, kind="stable")
