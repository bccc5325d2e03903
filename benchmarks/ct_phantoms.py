"""CT scans of ellipses, whose line integrals are exact. Nothing here shares code with injflow's projectors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

KINDS = ("body", "casting", "grains", "tubes")
_FINER = 4
"""Rays across a detector, and points across a pixel."""


@dataclass(frozen=True)
class Phantom:
    """`ellipses` (N, 6) holds each one's x, y, half-axes, tilt and density. Lengths are in detectors at the axis."""

    ellipses: np.ndarray

    @classmethod
    def random(cls, kind: str, radius: float, depth: float, rng: np.random.Generator) -> "Phantom":
        """An object of one of `KINDS` within `radius` of the axis, whose largest line integral is about `depth`."""

        def scattered(count: int, reach: float, sizes: tuple[float, float], densities: np.ndarray) -> np.ndarray:
            place = reach * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
            axes = np.exp(rng.uniform(np.log(sizes[0]), np.log(sizes[1]), count)) * rng.uniform(0.6, 1, (2, count))
            return np.stack([place.real, place.imag, *axes, rng.uniform(0, np.pi, count), densities], 1)

        parts: list[ArrayLike]
        if kind == "body":
            outline = [[*rng.uniform(-0.04, 0.04, 2), 0.94, rng.uniform(0.68, 0.85), rng.uniform(0, np.pi), 1]]
            organs = scattered(6, 0.35, (0.12, 0.3), rng.uniform(-0.3, 0.5, 6))
            parts = [outline, organs, scattered(120, 0.6, (0.02, 0.07), rng.normal(0, 0.15, 120))]
        elif kind == "casting":
            parts = [[[*rng.uniform(-0.1, 0.1, 2), 0.86, 0.86, 0, 1]], scattered(5, 0.6, (0.05, 0.2), np.full(5, -0.5))]
        elif kind == "grains":
            parts = [[[0.02, -0.03, 0.95, 0.9, 0, 0.2]], scattered(40, 0.75, (0.05, 0.15), rng.uniform(0.3, 1, 40))]
        else:
            # Centred on the axis, so that every edge falls on the same detectors in each view, as a ring does.
            walls = zip((1, rng.uniform(0.7, 0.9), rng.uniform(0.2, 0.5)), (1, -0.7, 0.5), strict=True)
            parts = [[[0, 0, size, size, 0, step] for size, step in walls], scattered(2, 0.55, (0.05, 0.1), np.ones(2))]
        ellipses = np.concatenate(parts) * [radius, radius, radius, radius, 1, 1]
        peak = cls(ellipses).integrals(np.arange(0, 180, 30), np.linspace(-radius, radius, 41)[:, None]).max()
        return cls(ellipses * [1, 1, 1, 1, 1, depth / peak])

    def integrals(self, degrees: np.ndarray, places: np.ndarray, source: float = np.inf) -> np.ndarray:
        """(rays, views), along rays that pass the axis at `places` (rays, views or 1) from a `source` so far away."""
        slant = np.arctan(places / source)
        angles, distances = np.deg2rad(degrees) - slant, places * np.cos(slant)
        cos, sin, total = np.cos(angles), np.sin(angles), np.zeros(())
        for x, y, a, b, tilt, density in self.ellipses:
            reach = b**2 + (a**2 - b**2) * (cos * np.cos(tilt) + sin * np.sin(tilt)) ** 2
            chord = np.sqrt((reach - (distances - x * cos - y * sin) ** 2).clip(min=0))
            total = total + 2 * density * a * b / reach * chord
        return total

    def transmission(
        self, degrees: np.ndarray, detectors: int, axis: float | np.ndarray, source: float = np.inf
    ) -> np.ndarray:
        """The share of the beam that reaches each detector, (detectors, views). `axis` may differ between views."""
        places = ((np.arange(_FINER * detectors) + 0.5) / _FINER - 0.5)[:, None] - axis
        return np.exp(-self.integrals(degrees, places, source)).reshape(detectors, _FINER, -1).mean(1)

    def image(self, side: int) -> np.ndarray:
        """Each pixel's mean attenuation, about the axis."""
        across = (np.arange(_FINER * side) + 0.5) / _FINER - side / 2
        points, fine = across - 1j * across[:, None], np.zeros((_FINER * side,) * 2)
        for x, y, a, b, tilt, density in self.ellipses:
            own = (points - x - 1j * y) * np.exp(-1j * tilt)
            fine += density * ((own.real / a) ** 2 + (own.imag / b) ** 2 < 1)
        return fine.reshape(side, _FINER, side, _FINER).mean((1, 3))
