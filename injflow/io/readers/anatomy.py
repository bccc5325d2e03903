"""One way up for medical images, however their file stores them: the way radiologists view them."""

import numpy as np
from nibabel import orientations

# For slices across each axis of the body: where the row, the column and the slice number increase towards.
_DIRECTIONS = ("IPR", "ILP", "PLS")
_THICK_SLICES = 1.5


def is_usable(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def slice_axis(affine: np.ndarray, shape: tuple[int, ...]) -> int:
    """The array axis along which a volume was acquired as slices. Where none stands out, the one from foot to head."""
    voxel = np.linalg.norm(affine[:3, :3], axis=0)
    if min(shape) == 1:
        return 2 - shape[::-1].index(1)
    if voxel.max() >= _THICK_SLICES * np.median(voxel):
        return int(voxel.argmax())
    return int(orientations.io_orientation(affine)[:, 0].argmax())


def standard_view(affine: np.ndarray, shape: tuple[int, ...], across: int) -> tuple[np.ndarray, np.ndarray]:
    """The flips and swaps that give a volume the axes (row, column, slice), for `turn`, and its affine after them."""
    stored = orientations.io_orientation(affine)
    wanted = orientations.axcodes2ornt(_DIRECTIONS[int(stored[across, 0])])
    change = orientations.ornt_transform(stored, wanted)
    return change, affine @ orientations.inv_ornt_aff(change, shape)


def turn(volume: np.ndarray, change: np.ndarray) -> np.ndarray:
    """A view, in which any axes after the third stay where they are."""
    return orientations.apply_orientation(volume, change)


def turned_shape(shape: tuple[int, ...], change: np.ndarray) -> tuple[int, ...]:
    return turn(np.broadcast_to(0, shape), change).shape


UNCHANGED = np.array([[0, 1], [1, 1], [2, 1]])
