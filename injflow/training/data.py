"""Preparing images for training: their size, range, units and validation split."""

import math

import numpy as np
import torch
from torch import Tensor

from injflow.errors import InputError

MIN_IMAGES = 4
MAX_VALIDATION_IMAGES = 1000


def resize(images: Tensor, size: int | None) -> Tensor:
    """Resample so that the longer side has `size` pixels, keeping the field of view."""
    sides = images.shape[-2:]
    if size is None or size == max(sides):
        return images
    target = [max(1, round(side * size / max(sides))) for side in sides]
    return torch.nn.functional.interpolate(images, target, mode="bilinear", antialias=True)


def hard_bounds(images: Tensor) -> tuple[float, float]:
    """[0, 1] for 8-bit data, [0, ∞) for other data with nothing below zero, and otherwise no bounds."""
    if images.min() < 0:
        return -math.inf, math.inf
    eight_bit = images.max() <= 1 and all(
        (part * 255 - (part * 255).round()).abs().max() < 1e-3 for part in images.split(1024)
    )
    return 0.0, 1.0 if eight_bit else math.inf


def channel_units(images: Tensor) -> tuple[Tensor, Tensor]:
    """The offset and scale that standardise each channel, with shape (C, 1, 1)."""
    if (images == images[0]).all():
        raise InputError("all the images are the same, so there is nothing to learn.")
    scale, offset = torch.std_mean(images, (0, 2, 3))
    # A constant channel has no scale of its own. A small one keeps its error bars small.
    constant = images.amax((0, 2, 3)) == images.amin((0, 2, 3))
    scale = torch.where(constant, 0.1 * scale[~constant].min(), scale)
    return offset[:, None, None], scale[:, None, None]


def validation_mask(count: int, subjects: np.ndarray | None, fraction: float, seed: int) -> np.ndarray:
    """Which images to hold out. Where two or more subjects are named, none is on both sides."""
    if count < MIN_IMAGES:
        raise InputError(f"it has {count} image{'s' * (count != 1)}, but training needs {MIN_IMAGES} or more.")
    units = np.arange(count)
    if subjects is not None:
        if subjects.size != count:
            raise InputError(f"subject has {subjects.size} entries, but there are {count} images.")
        names, named = np.unique(subjects.reshape(-1), return_inverse=True)
        units = named if len(names) > 1 else units
    sizes = np.bincount(units)
    order = np.random.default_rng(seed).permutation(len(sizes))
    wanted = min(max(1, round(fraction * count)), MAX_VALIDATION_IMAGES)
    taken = min(int(np.searchsorted(sizes[order].cumsum(), wanted)) + 1, len(sizes) - 1)
    return np.isin(units, order[:taken])
