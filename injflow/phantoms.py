"""Synthetic head-like images, for the demo and the tests."""

import numpy as np

_SUPERSAMPLING = 3
_FEATURES = 3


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
