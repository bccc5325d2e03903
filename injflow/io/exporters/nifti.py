"""NIfTI, with the axes (row, column, image, map) and, for several channels, the channel as a fifth."""

import gzip
import logging
from contextlib import nullcontext
from typing import IO

import nibabel
import numpy as np

from injflow.io.exporters.geometry import volume_affine, voxel_size
from injflow.io.exporters.selection import MAPS, Selection

log = logging.getLogger(__name__)

_LONGEST_NIFTI_1_AXIS = 2**15 - 1


def write(chosen: Selection, file: IO[bytes], compressed: bool) -> None:
    header = _header(chosen)
    with gzip.GzipFile("", "wb", 1, file, mtime=0) if compressed else nullcontext(file) as stream:
        header.write_to(stream)
        # The first axis varies fastest in the file.
        for channel in range(chosen.shape[1]):
            for name in MAPS:
                for block in chosen.blocks(name, slice(channel, channel + 1)):
                    stream.write(block.swapaxes(2, 3).tobytes())


def _header(chosen: Selection) -> nibabel.Nifti1Header:
    count, channels, height, width = chosen.shape
    shape = (height, width, count, len(MAPS), channels)[: 5 if channels > 1 else 4]
    header = (nibabel.Nifti2Header if max(shape) > _LONGEST_NIFTI_1_AXIS else nibabel.Nifti1Header)(endianness="<")
    header.set_data_shape(shape)
    header.set_data_dtype(np.float32)
    header.set_slope_inter(1, 0)
    header["descrip"] = f"injflow: {', '.join(MAPS)}; level {chosen.facts['level']:g}"
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", chosen.description().encode()))
    if "affine" in chosen.per_image:
        _place(header, chosen)
    else:
        log.warning("%s has no affine, so the volume states no orientation or voxel size.", chosen.path)
    return header


def _place(header: nibabel.Nifti1Header, chosen: Selection) -> None:
    affines, sides = chosen.per_image["affine"], chosen.shape[2:]
    affine = volume_affine(affines, sides)
    if affine is None:
        if (affine := volume_affine(affines[:1], sides)) is None:
            log.warning("%s: its affine is singular, so the volume states no orientation or voxel size.", chosen.path)
            return
        log.warning(
            "%s: the images are not evenly spaced slices of one volume, so the affine places only the first. "
            "Choose one volume's slices with --images.",
            chosen.path,
        )
    header.set_xyzt_units("mm")
    header.set_sform(affine, "scanner")
    header["pixdim"][1:4] = voxel_size(affine)
    directions = affine[:3, :3] / voxel_size(affine)
    # The qform cannot hold a shear, such as that of a tilted gantry.
    if np.allclose(directions.T @ directions, np.eye(3), atol=1e-3):
        header.set_qform(affine, "scanner")
