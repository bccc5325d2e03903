"""Scans of discs, whose line integrals are exact. Lengths are in detectors at the axis."""

import numpy as np

PHOTONS, _FINER = 20_000, 4
DISCS = [(0.03, -0.02, 0.95, 0.9), (0.4, 0.3, 0.2, 0.6), (-0.35, 0.1, 0.25, -0.5), (0.1, -0.5, 0.12, 0.8)]
"""Each one's x, y, radius and density, for an object of radius 1."""


def integrals(degrees, detectors, axis, radius, discs=DISCS, source=np.inf):
    """(detectors, views). `axis` may differ between the views, and a fan's `source` is that far before it."""
    places = ((np.arange(_FINER * detectors) + 0.5) / _FINER - 0.5)[:, None] - axis
    slant = np.arctan(places / source)
    angles, distances = np.deg2rad(degrees) - slant, places * np.cos(slant) / radius
    rays = sum(
        2 * density * np.sqrt((size**2 - (distances - x * np.cos(angles) - y * np.sin(angles)) ** 2).clip(min=0))
        for x, y, size, density in discs
    )
    return rays.reshape(detectors, _FINER, -1).mean(1)


def counts(clean):
    return np.random.default_rng(1).poisson(PHOTONS * np.exp(-clean))


def truth(side, radius, discs=DISCS):
    across = ((np.arange(_FINER * side) + 0.5) / _FINER - side / 2) / radius
    fine = sum(density * (np.hypot(across - x, -across[:, None] - y) < size) for x, y, size, density in discs)
    return fine.reshape(side, _FINER, side, _FINER).mean((1, 3)) / radius
