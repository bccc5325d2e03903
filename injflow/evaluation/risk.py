"""The widening that conformal risk control certifies, from how often intervals of each width miss."""

import math
from dataclasses import dataclass

import numpy as np

from injflow.core.errors import InputError

WIDTHS = np.geomspace(1e-2, 1e3, 2400)
"""The half-widths that are tried, in standard deviations. Each is 0.5% above the one before."""


@dataclass(frozen=True)
class Misses:
    """Counts for each independent unit, which is a subject or an image.

    `outside` (units, widths) counts its pixels that the intervals miss at each of `WIDTHS`, out of `pixels` (units,).
    """

    outside: np.ndarray
    pixels: np.ndarray

    @classmethod
    def of_none(cls, units: int) -> "Misses":
        return cls(np.zeros((units, len(WIDTHS)), dtype=np.int64), np.zeros(units, dtype=np.int64))

    def add(self, unit: int, errors: np.ndarray) -> None:
        """`errors` are absolute, in standard deviations. NaN is a miss at every width."""
        self.outside[unit] += errors.size - np.searchsorted(np.sort(errors, axis=None), WIDTHS, side="right")
        self.pixels[unit] += errors.size

    @property
    def units(self) -> int:
        return int(np.count_nonzero(self.pixels))

    @property
    def rate(self) -> np.ndarray:
        """The mean over units of the share of pixels missed, for each width."""
        seen = self.pixels > 0
        return (self.outside[seen] / self.pixels[seen, None]).mean(0)

    def coverage(self, widths: np.ndarray | float) -> np.ndarray:
        return 1 - np.interp(widths, WIDTHS, self.rate)


def check_enough(units: int, word: str, level: float) -> None:
    """Refuse a number of units too small to certify `level` even if no interval missed. `word` is what they are."""
    needed = math.floor(1 / (1 - level) + 1e-9)
    if units < needed:
        raise InputError(
            f"it has {units} {word}, but a level of {level:g} needs {needed} or more.\n"
            f"Give more images: with {5 * needed} the intervals are little wider than they need be."
        )


def certified_width(misses: Misses, level: float) -> float:
    """The least width for which (N·miss rate + 1)/(N + 1) ≤ 1 − level."""
    holds = (misses.units * misses.rate + 1) / (misses.units + 1) <= 1 - level
    if not holds.any():
        raise InputError(
            f"no widening reaches a level of {level:g} on these images.\n"
            "Check that they are of the prior's kind and in its units, or give more of them."
        )
    return float(WIDTHS[holds.argmax()])
