"""NIfTI-1 and NIfTI-2 volumes, as slices."""

import math
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np

from injflow.core.errors import InputError, dimensions
from injflow.core.limits import check_stack_shape, check_unpacked
from injflow.io.readers import anatomy
from injflow.io.readers.scratch import read_column_major
from injflow.io.readers.source import NoImages, Source, batches
from injflow.io.readers.streams import open_stream

FORM = "NIfTI"

_MILLIMETRES = {1: 1e3, 3: 1e-3}
"""By the code of the header's unit of length: metres and micrometres."""


def survey(path: Path) -> Source:
    with open_stream(path) as stream:
        kind = nibabel.Nifti2Header if stream.read(8)[4:] == b"n+2\0" else nibabel.Nifti1Header
        stream.seek(0)
        header = kind(stream.read(kind.sizeof_hdr))
    stored, dtype = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
    if dtype.kind == "c":
        raise NoImages("it holds complex numbers, but real numbers are needed.")
    if len(stored) < 2 or min(stored) < 1 or math.prod(stored[5:]) > 1:
        raise InputError(f"it is {dimensions(stored)}, but a volume must have axes x, y, z, time and channel at most.")
    x, y, z, times, components = (*stored, 1, 1, 1)[:5]
    change, affine = _view(header, (x, y, z))
    height, width, slices = anatomy.turned_shape((x, y, z), change)
    shape = (slices * times, components * (3 if dtype.names else 1), height, width)
    check_stack_shape(shape)
    check_unpacked(stored, dtype.itemsize, path.stat().st_size, "the volume")
    slope, intercept = header.get_slope_inter()
    rescaled = slope is not None and (slope, intercept) != (1, 0) and not dtype.names

    def blocks() -> Iterator[np.ndarray]:
        with open_stream(path) as stream:
            stream.seek(max(header.get_data_offset(), header.single_vox_offset))
            volume = read_column_major(stream, (x, y, z, times, components), dtype)
            # gzip compares its checksum when it finds its end.
            stream.read(1)
        for series in anatomy.turn(volume, change).transpose(3, 2, 4, 0, 1):
            for rows in batches(series.shape):
                block = series[rows]
                if dtype.names:
                    block = np.concatenate([block[colour] for colour in "RGB"], axis=1)
                yield block * np.float64(slope) + intercept if rescaled else block

    source = Source(path, FORM, [shape], blocks, rgb=bool(dtype.names), label=path.name)
    if affine is None:
        source.notes.add("it states no orientation, so its slices are [:, :, k] as stored.")
    else:
        source.affines = np.tile(affine, (shape[0], 1, 1))
        source.affines[:, :, 3] += np.outer(np.arange(shape[0]) % slices, affine[:, 2])
    return source


def _view(header: nibabel.Nifti1Header, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray | None]:
    if not (header["sform_code"] or header["qform_code"]) or not anatomy.is_usable(affine := header.get_best_affine()):
        return anatomy.UNCHANGED, None
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
    return anatomy.standard_view(affine, shape, anatomy.slice_axis(affine, shape))
