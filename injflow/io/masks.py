"""The regions that a user has drawn on a result."""

from pathlib import Path

import nibabel
import numpy as np
from nibabel import orientations

from injflow.core.errors import InputError, about, dimensions
from injflow.core.limits import check_array_shape, check_unpacked
from injflow.io.importers.files import MATLAB
from injflow.io.importers.formats import open_arrays
from injflow.io.readers import read_images
from injflow.io.readers.anatomy import is_usable
from injflow.io.readers.damage import decoding

_ARRAYS = (".npy", ".npz", ".mat", ".h5", ".hdf5")


def read_masks(path: Path, affine: np.ndarray | None) -> np.ndarray:
    """Boolean (n, H, W): where the file's images are not zero, in any channel.

    A NIfTI file has the axes that `export` writes, (row, column, image). If it and the result's volume, whose `affine`
    this is, are both placed in the scanner, it is turned to match.
    """
    if path.suffix.lower() in _ARRAYS:
        return _from_array(path)
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        return np.asarray(read_images(path).images.any(1))
    with about(path), decoding("NIfTI"):
        volume = nibabel.load(path)
        assert isinstance(volume, nibabel.Nifti1Pair)
        check_array_shape(volume.shape)
        check_unpacked(volume.shape, volume.get_data_dtype().itemsize, path.stat().st_size, "the mask", sparse=True)
        if max(volume.shape[3:], default=1) > 1:
            raise InputError(f"it is {dimensions(volume.shape)}, but a mask has the axes (row, column, image).")
        values = np.asarray(volume.dataobj).reshape((*volume.shape, 1)[:3])
    placed = volume.header["sform_code"] or volume.header["qform_code"]
    if placed and affine is not None and is_usable(volume.affine):
        change = orientations.ornt_transform(*map(orientations.io_orientation, (volume.affine, affine)))
        values = orientations.apply_orientation(values, change)
    return np.moveaxis(np.nan_to_num(values) != 0, 2, 0)


def _from_array(path: Path) -> np.ndarray:
    """The file's one array: (H, W), (n, H, W) or (n, 1, H, W). MATLAB's have the image last."""
    with open_arrays(path) as arrays:
        if len(names := arrays.called("mask") or arrays.numeric()) != 1:
            raise InputError(f"it holds {len(names)} arrays of numbers. Save the mask alone, or call it mask.")
        values = np.nan_to_num(arrays.whole(names[0])) != 0
        if values.ndim < 2 or not values.size:
            raise InputError(f"it is {dimensions(values.shape)}, but a mask has rows and columns.")
        if arrays.form == MATLAB:
            values = np.moveaxis(values, (0, 1), (-2, -1))
        return values.reshape(-1, *values.shape[-2:])
