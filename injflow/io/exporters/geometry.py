"""From one affine for each image to one for a volume of them."""

import numpy as np

from injflow.io.readers.anatomy import is_usable

# In voxels. DICOM rounds its positions, so a series is never spaced exactly evenly.
_TOLERANCE = 0.1


def volume_affine(affines: np.ndarray, sides: tuple[int, ...]) -> np.ndarray | None:
    """From (row, column, image, 1) to millimetres, if the images are parallel and evenly spaced slices."""
    affine = affines[0].copy()
    if len(affines) > 1:
        affine[:3, 2] = (affines[-1, :3, 3] - affine[:3, 3]) / (len(affines) - 1)
    elif not affine[:3, 2].any():
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    if not is_usable(affine):
        return None
    corners = np.array([[0, sides[0], 0], [0, 0, sides[1]], [0, 0, 0], [1, 1, 1]])
    in_volume = (affine @ corners)[:3] + np.arange(len(affines))[:, None, None] * affine[:3, 2:3]
    errors = np.linalg.solve(affine[:3, :3], (affines @ corners)[:, :3] - in_volume)
    return affine if np.abs(errors).max() <= _TOLERANCE else None


def voxel_size(affine: np.ndarray) -> np.ndarray:
    """The lengths (3,) of a voxel's sides, in the affine's units."""
    return np.linalg.norm(affine[:3, :3], axis=0)
