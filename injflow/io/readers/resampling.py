"""Changing the resolution of images, and not their field of view."""

import numpy as np


def fitted_sides(sides: tuple[int, ...], size: int | None) -> tuple[int, int]:
    height, width = sides if size is None else (max(1, round(side * size / max(sides))) for side in sides)
    return height, width


def fit(images: np.ndarray, size: int | None, canvas: tuple[int, int]) -> np.ndarray:
    """Resample so that the longer side has `size` pixels, and centre each image on a canvas of its lowest value."""
    sides = fitted_sides(images.shape[2:], size)
    if sides != images.shape[2:]:
        import torch

        images = torch.nn.functional.interpolate(
            torch.from_numpy(images), sides, mode="bilinear", antialias=True
        ).numpy()
    if sides == canvas:
        return images
    top, left = _margins(sides, canvas)
    padded = np.tile(images.min((2, 3), keepdims=True), canvas)
    padded[..., top : top + sides[0], left : left + sides[1]] = images
    return padded


def unpadded(image: np.ndarray, sides: tuple[int, int]) -> np.ndarray:
    """The image of these sides that `fit` centred on a canvas (C, H, W)."""
    top, left = _margins(sides, image.shape[1:])
    return image[:, top : top + sides[0], left : left + sides[1]]


def pixel_map(original: tuple[int, ...], size: int | None, canvas: tuple[int, int]) -> np.ndarray:
    """The 4×4 matrix from a pixel's (row, column, 0, 1) after `fit` to the same place before it."""
    sides = fitted_sides(original, size)
    step = np.divide(original, sides)
    matrix = np.diag([*step, 1, 1])
    matrix[:2, 3] = step * (0.5 - np.array(_margins(sides, canvas))) - 0.5
    return matrix


def _margins(sides: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int]:
    return (canvas[0] - sides[0]) // 2, (canvas[1] - sides[1]) // 2
