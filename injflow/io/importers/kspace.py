"""Cartesian k-space from an array: fastMRI's layout, BART, NumPy or MATLAB."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from injflow.core.errors import InputError, dimensions
from injflow.core.limits import check_array_shape, check_image_shape
from injflow.core.settings import ImportSettings
from injflow.io.importers.files import BART, HDF5, MATLAB, Arrays
from injflow.io.importers.mri_header import non_cartesian, read_header
from injflow.io.importers.scan import Report, check_axes

MAX_COILS = 256
_LEAST_SIDE = 4
_AXES = {"slice": (0, 16), "coil": (0, 1), "row": (1, 1), "column": (1, 1), "part": (0, 1)}
_USUAL_NAMES = ("kspace", "k_space", "ksp", "kdata")
_TRAJECTORY_NAMES = ("traj", "trajectory", "ktraj", "coord", "coords")
_FILLED = 0.99


@dataclass(frozen=True)
class KSpace:
    count: int
    coils: int
    sides: tuple[int, int]
    read: Callable[[int], tuple[np.ndarray, np.ndarray]]
    """One slice's samples (K, H, W), and the mask (H, W) of those that were measured."""
    readout_axis: int = 0
    oversampling: float = 1.0
    field_mm: tuple[float, ...] = (0, 0, 0)
    """Along rows and columns, and the slice's thickness. 0 where it is not stated."""
    placement: Callable[[int], np.ndarray] | None = None
    """A slice's 4×4 matrix, from millimetres along (row, column, slice) about its centre to NIfTI's millimetres."""
    name: Callable[[int], str] = "slice {}".format
    noise: tuple[np.ndarray, int] | None = None
    """From a noise scan: the covariance between coils, and the number of samples behind it."""


def check_layout(coils: int, sides: tuple[int, int]) -> None:
    check_image_shape(sides, "its k-space")
    check_array_shape((coils, *sides), "one slice")
    if not 1 <= coils <= MAX_COILS or min(sides) < _LEAST_SIDE:
        raise InputError(
            f"it would have {coils:,} coils of {dimensions(sides)} samples, but 1 to {MAX_COILS} coils and "
            f"{_LEAST_SIDE} or more samples a side are needed.\nIf its axes are in another order, give --axes."
        )


def likely_kspace(arrays: Arrays) -> list[str]:
    planes = [name for name in arrays.numeric() if sum(side >= _LEAST_SIDE for side in arrays[name].shape) >= 2]
    return arrays.called(*_USUAL_NAMES) or [name for name in planes if arrays[name].dtype.kind == "c"] or planes


def array_kspace(arrays: Arrays, settings: ImportSettings, report: Report) -> KSpace:
    if trajectory := arrays.called(*_TRAJECTORY_NAMES):
        raise non_cartesian(f"it holds the trajectory {trajectory[0]}")
    name = arrays.choose(settings.variable, likely_kspace(arrays), "k-space")
    array, fastmri = arrays[name], arrays.form == HDF5 and name == "kspace"
    header = read_header(arrays["ismrmrd_header"]) if "ismrmrd_header" in arrays else None
    shape, is_complex = tuple(array.shape), array.dtype.kind == "c"
    if not is_complex and "part" not in (settings.axes or ()):
        raise InputError(
            f"{name} is {dimensions(shape)} and real, but k-space is complex.\n"
            "If an axis holds the real and imaginary parts, call it part in --axes."
        )
    axes = settings.axes or _usual_axes(shape, arrays.form, fastmri)
    check_axes(axes, shape, _AXES)
    length = dict(zip(axes, shape, strict=True))
    if "part" in axes and (is_complex or length["part"] != 2):
        raise InputError("the axis called part must have length 2, in an array of real numbers.")
    coils, sides = length.get("coil", 1), (length["row"], length["column"])
    check_layout(coils, sides)
    report.found(f"{name}, {dimensions(shape)}, in {'the layout of fastMRI' if fastmri else arrays.form}.")
    if settings.axes is None and arrays.form != BART:
        report.assumed(f"that its axes are {', '.join(axes)} (--axes changes this).")
    stored_mask = _stored_mask(arrays, sides, report)

    def read(index: int) -> tuple[np.ndarray, np.ndarray]:
        samples = _one_slice(array, axes, index)
        return samples, _sampled(samples) & stored_mask

    count = math.prod(side for axis, side in zip(axes, shape, strict=True) if axis == "slice")
    if header is None or settings.axes is not None:
        return KSpace(count, coils, sides, read)
    return KSpace(count, coils, sides, read, oversampling=header.oversampling, field_mm=header.field_mm)


def _usual_axes(shape: tuple[int, ...], form: str, fastmri: bool) -> list[str]:
    if form == BART:
        return _bart_axes(shape)
    if sum(side > 1 for side in shape) == 2:
        plane = iter(("row", "column"))
        return [next(plane) if side > 1 else "slice" for side in shape]
    coils_last = len(shape) > 2 and (shape[-1] <= shape[-3] / 2 or shape[-1] < shape[-2] == shape[-3])
    if fastmri and len(shape) in (3, 4):
        return ["slice", "coil", "row", "column"] if len(shape) == 4 else ["slice", "row", "column"]
    if len(shape) == 3 and form != MATLAB and not coils_last:
        return ["coil", "row", "column"]
    if len(shape) < 3:
        raise InputError(f"the array is {dimensions(shape)}, but k-space needs rows and columns.")
    others = ["slice"] * (len(shape) - 3) + ["coil"]
    example = ["row", "column", *others[::-1]] if shape[-1] < shape[0] else [*others, "row", "column"]
    raise InputError(
        f"the array is {dimensions(shape)}, and the file does not say which axes are coils and which are slices.\n"
        f"Name them with --axes, for example --axes {','.join(example)}."
    )


def _bart_axes(shape: tuple[int, ...]) -> list[str]:
    """BART has three axes of space and then the coils. Echoes, frames and slices, further on, are all images."""
    if min(shape[:3]) > 1:
        raise InputError(
            f"its k-space is three-dimensional ({dimensions(shape[:3])}), and only slices can be imported.\n"
            "Transform the readout (bart fft -iu 1), and give --axes slice,row,column,coil."
        )
    space = ["row", "column"]
    space.insert(2 - shape[2::-1].index(1), "slice")
    return [*space, "coil", *["slice"] * (len(shape) - 4)]


def _one_slice(array: Any, axes: Sequence[str], index: int) -> np.ndarray:
    stack = [place for place, axis in enumerate(axes) if axis == "slice"]
    window = [slice(None)] * len(axes)
    for place, first in zip(stack, np.unravel_index(index, [array.shape[place] for place in stack]), strict=True):
        window[place] = slice(int(first), int(first) + 1)
    order = [axes.index(axis) for axis in ("part", "coil", "row", "column") if axis in axes]
    block = np.asarray(array[tuple(window)]).transpose(*order, *stack)
    block = block.reshape(block.shape[: len(order)])
    block = block[0] + 1j * block[1] if "part" in axes else block
    return block.reshape(-1, *block.shape[-2:])


def _sampled(samples: np.ndarray) -> np.ndarray:
    """What is not zero in some coil. Where that all but fills its lines, the few zeros were measured too."""
    filled = (samples != 0).any(0)
    lines = np.outer(filled.any(1), filled.any(0))
    return lines if filled.sum() >= _FILLED * lines.sum() else filled


def _stored_mask(arrays: Arrays, sides: tuple[int, int], report: Report) -> np.ndarray:
    for name in arrays.called("mask")[:1]:
        shape = tuple(arrays[name].shape)
        plane = (1, 1, *shape)[-2:]
        if math.prod(shape) == math.prod(plane) and all(n in (1, side) for n, side in zip(plane, sides, strict=True)):
            mask = np.broadcast_to(arrays.whole(name).reshape(plane) != 0, sides)
            report.found(f"{name}, which marks {mask.mean():.1%} of k-space as measured. The rest is left out.")
            return mask
        report.doubt(
            f"{name} is {dimensions(shape)}, which does not fit k-space, so the mask was found from the zeros."
        )
    return np.ones(sides, bool)
