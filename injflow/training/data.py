"""Preparing images for training: their size, range, units and validation split."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from injflow.core.architecture import LARGE_PIXELS
from injflow.core.arrays import subject_numbers
from injflow.core.errors import InputError

MIN_IMAGES = 4
"""So that some are left to train on once one is held out."""
MAX_VALIDATION_IMAGES = 1000
"""It bounds the time of a validation. A round number, not tuned."""
_PIXELS_AT_ONCE = 2**22
"""It bounds memory. A round number, not tuned."""
_MIRRORED_ERROR = 1.25
"""Mirror images may have this many times the originals' squared error. Brains pass, and hands do not."""
_SHARE_OF_DEVICE_MEMORY = 0.4
"""The images go to the GPU if they take less of its free memory than this. A round number, not tuned."""


def fits_on(device: torch.device, size: int) -> bool:
    """Whether images of `size` bytes leave a CUDA card room to train."""
    return size < _SHARE_OF_DEVICE_MEMORY * torch.cuda.mem_get_info(device)[0]


def resize(images: Tensor, size: int | None) -> Tensor:
    """Resample so that the longer side has `size` pixels, keeping the field of view."""
    sides = images.shape[-2:]
    if size is None or size == max(sides):
        return images
    target = [max(1, round(side * size / max(sides))) for side in sides]
    return torch.nn.functional.interpolate(images, target, mode="bilinear", antialias=True)


def channel_units(images: Tensor) -> tuple[Tensor, Tensor]:
    """The offset and scale that standardise each channel, with shape (C, 1, 1)."""
    parts = images.split(max(1, _PIXELS_AT_ONCE // images[0].numel()))
    if all((part == images[0]).all() for part in parts):
        raise InputError("all the images are the same, so there is nothing to learn.")
    # In double precision, since the squares of values in very large or small units lie beyond single.
    moments = [torch.stack(torch.var_mean(part.double(), (0, 2, 3), correction=0)) for part in parts]
    variances, means = torch.stack(moments, 1)
    shares = torch.tensor([[len(part) / len(images)] for part in parts])
    offset = (shares * means).sum(0)
    scale = (shares * (variances + (means - offset).square())).sum(0).sqrt()
    # A constant channel has no scale of its own. A small one keeps its error bars small.
    constant = torch.stack([(part == images[:1, :, :1, :1]).all((0, 2, 3)) for part in parts]).all(0)
    scale = torch.where(constant, 0.1 * scale[~constant].min(), scale)
    return offset[:, None, None].to(images.dtype), scale[:, None, None].to(images.dtype)


def is_symmetric(images: Tensor, training: Tensor, validation: Tensor) -> bool:
    """Whether the training images' principal axes fit the mirrored validation images as well as the originals.

    Small images are left as they are, since they come in large sets. The arguments are rows of `images`.
    """
    if images[0].numel() <= LARGE_PIXELS:
        return False
    fitted, tried = (
        torch.cat([adaptive_avg_pool2d(images[part], 32).double() for part in rows[:1024].split(16)])
        for rows in (training, validation)
    )
    mean = fitted.mean(0)
    axes = torch.linalg.svd((fitted - mean).flatten(1), full_matrices=False).Vh[: min(16, len(fitted) // 4)]
    centred = torch.stack([tried - mean, tried.flip(-1) - mean]).flatten(2)
    plain, mirrored = (centred - centred @ axes.T @ axes).square().mean((1, 2))
    return bool(mirrored < _MIRRORED_ERROR * plain)


def check_count(count: int) -> None:
    """Raise an `InputError` if that many images are too few to train on."""
    if count < MIN_IMAGES:
        raise InputError(f"it has {count} image{'s' * (count != 1)}, but training needs {MIN_IMAGES} or more.")


def validation_mask(count: int, subjects: np.ndarray | None, fraction: float, seed: int) -> np.ndarray:
    """Which images to hold out. Where two or more subjects are named, none is on both sides."""
    check_count(count)
    units = subject_numbers(count, subjects)
    sizes = np.bincount(units)
    order = np.random.default_rng(seed).permutation(len(sizes))
    wanted = min(max(1, round(fraction * count)), MAX_VALIDATION_IMAGES)
    # A subject far larger than its share would leave little to train on.
    modest = order[sizes[order] <= max(2 * wanted, sizes.min())]
    taken = min(int(np.searchsorted(sizes[modest].cumsum(), wanted)) + 1, len(sizes) - 1)
    return np.isin(units, modest[:taken])
