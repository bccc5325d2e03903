"""The centre and the lines of k-space. This needs no torch, so that a scan is read and described without it."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

A = TypeVar("A", "Tensor", np.ndarray)

CALIBRATION_WIDTH = 48
"""The widest centre, in samples, from which coil maps and a smooth phase are estimated. Not tuned."""
LEAST_CENTRE = 6
"""The narrowest centre, in samples, for which ESPIRiT's kernel is 2×2 or larger."""


def central(array: A, sides: tuple[int, ...]) -> A:
    """A view of the block of the last two axes that has these sides, about index N // 2."""
    top, left = (whole // 2 - side // 2 for whole, side in zip(array.shape[-2:], sides, strict=True))
    return array[..., top : top + sides[0], left : left + sides[1]]


def full_centre(mask: np.ndarray, most: int) -> tuple[int, int]:
    """The sides, up to `most`, of a fully sampled block about the centre of the mask (H, W), grown evenly."""
    sides = [0, 0]
    for _ in range(most):
        for axis in (0, 1):
            grown = [max(1, side + (other == axis)) for other, side in enumerate(sides)]
            if grown[axis] <= min(most, mask.shape[axis]) and central(mask, tuple(grown)).all():
                sides = grown
    return sides[0], sides[1]


def has_centre(mask: np.ndarray) -> bool:
    """Whether enough of the middle of the mask (H, W) is sampled in full to find the coils' maps from."""
    return min(full_centre(mask, LEAST_CENTRE)) == LEAST_CENTRE


def readout_axis(mask: np.ndarray) -> int | None:
    """The axis along which an undersampled mask (H, W) has whole lines, or None if it is another kind of pattern."""
    rows, columns = mask.sum(1) > 0, mask.sum(0) > 0
    row_share, column_share = rows.mean(), columns.mean()
    if row_share == column_share or (mask != rows[:, None] & columns).any():
        return None
    return int(column_share > row_share)
