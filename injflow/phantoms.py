"""Synthetic images: heads for the demo and the tests, and discs with holes for industrial CT."""

import numpy as np

_SUPERSAMPLING = 3
_FEATURES = 3
_MOST_HOLES = 10


def phantoms(count: int, size: int, seed: int) -> np.ndarray:
    """uint8 (count, size, size): a bright rim around tissue, with a few ellipses of other intensities inside."""
    rng = np.random.default_rng(seed)
    axis = np.linspace(-1, 1, size * _SUPERSAMPLING, dtype=np.float32)
    y, x = np.meshgrid(axis, axis, indexing="ij")

    def radius(centre: np.ndarray, half_axes: np.ndarray, angle: float) -> np.ndarray:
        dx, dy, cos, sin = x - centre[0], y - centre[1], np.cos(angle), np.sin(angle)
        return np.hypot((dx * cos + dy * sin) / half_axes[0], (dy * cos - dx * sin) / half_axes[1])

    images = np.empty((count, size, size), dtype=np.uint8)
    for index in range(count):
        head = radius(rng.normal(0, 0.02, 2), rng.uniform((0.68, 0.82), (0.8, 0.92)), rng.normal(0, 0.1))
        image = np.full_like(head, rng.uniform(0.35, 0.5))
        for _ in range(_FEATURES):
            inside = radius(rng.uniform(-0.4, 0.4, 2), rng.uniform(0.12, 0.32, 2), rng.uniform(0, np.pi)) < 1
            image[inside] += rng.choice((-1, 1)) * rng.uniform(0.15, 0.3)
        image[head > 0.86] = rng.uniform(0.8, 0.95)
        image[head > 1] = 0
        pixels = image.clip(0, 1).reshape(size, _SUPERSAMPLING, size, _SUPERSAMPLING).mean((1, 3))
        images[index] = (255 * pixels).round()
    return images


def discs(count: int, size: int, seed: int) -> np.ndarray:
    """uint8 (count, size, size): a disc that all but fills the field, with up to ten round or angular holes.

    A beam of many energies shows a uniform object darker in the middle than at the rim, and its holes not quite
    empty, so these are too.
    """
    rng = np.random.default_rng(seed)
    fine = size * _SUPERSAMPLING
    axis = (np.arange(fine, dtype=np.float32) + 0.5) * 2 / fine - 1
    images = np.empty((count, size, size), dtype=np.uint8)
    for index in range(count):
        centre, radius = rng.normal(0, 0.015, 2).astype(np.float32), rng.uniform(0.89, 0.95)
        x, y = axis - centre[0], axis - centre[1]
        depth = 1 - (x**2 + y[:, None] ** 2) / radius**2
        hardening = rng.uniform(0, 0.25)
        image = (depth > 0) * rng.uniform(0.8, 0.9) * (1 - hardening * np.sqrt(depth.clip(min=0)))
        holes: list[tuple[complex, float]] = []
        for _ in range(rng.integers(1, _MOST_HOLES + 1)):
            reach = np.exp(rng.uniform(np.log(0.04), np.log(0.3)))
            place = (0.85 - reach) * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
            if all(abs(place - other) > reach + other_reach for other, other_reach in holes):
                holes.append((place, reach))
                rows, columns = np.abs(y - place.imag) < reach, np.abs(x - place.real) < reach
                points = (x[columns] + 1j * y[rows, None] - place) / reach
                image[np.ix_(rows, columns)] *= np.where(_in_hole(points, rng), hardening, 1)
        images[index] = (255 * image.reshape(size, _SUPERSAMPLING, size, _SUPERSAMPLING).mean((1, 3))).round()
    return images


def _in_hole(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which points of the complex plane lie in a random circle, ellipse or polygon within the unit circle."""
    points = points * np.exp(2j * np.pi * rng.random())
    points = points.real + 1j * points.imag * rng.choice((1, rng.uniform(1, 3)))
    if (sides := rng.choice((0, 0, 0, 3, 4, 6))) == 0:
        return np.abs(points) < 1
    normals = np.exp(2j * np.pi * np.arange(sides) / sides)
    return (points[..., None] * normals).real.max(-1, initial=-1) < np.cos(np.pi / sides)
