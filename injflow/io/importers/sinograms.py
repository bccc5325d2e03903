"""What each CT format hands over, and the reading of its arrays by named axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.limits import check_scan_shape
from injflow.io.importers.scan import check_axes

Rows = Callable[[int, int], np.ndarray]
"""Gives (b, detectors, frames) for the slices from a first up to a last."""

_AXES = {"angle": (1, 1), "slice": (0, 1), "detector": (1, 1)}


@dataclass(frozen=True)
class Sinograms:
    """Lengths are in units of the distance between neighbouring rays at the axis."""

    count: int
    degrees: np.ndarray
    detectors: int
    read: Rows
    """The line integrals."""
    field: int
    """The side of the field of view."""
    centre: float | None = None
    """The detector on which the axis falls, where the format says."""
    source_distance: float | None = None
    detector_distance: float | None = None
    unit_mm: float | None = None
    packed_slices: int = 1
    """How many slices are compressed together, and so are best read at once."""
    slice_mm: float | None = None
    beam: Rows | None = None
    """Each ray's photons with nothing in the way, (b, detectors, 1), where the noise is that of counts."""


def layout(array: Any, axes: Sequence[str]) -> tuple[int, int, int]:
    """The numbers of views, slices and detectors."""
    check_axes(axes, tuple(array.shape), _AXES | ({"angle": (0, 1)} if len(axes) < 3 else {}))
    length = dict(zip(axes, array.shape, strict=True))
    views, count, detectors = (length.get(axis, 1) for axis in _AXES)
    if 0 in array.shape:
        raise InputError(f"an array is {dimensions(array.shape)}, and so holds no measurements.")
    check_scan_shape((views, detectors), "one sinogram")
    return views, count, detectors


def read_rows(array: Any, axes: Sequence[str], name: str, first: int, last: int) -> np.ndarray:
    """`Rows`, once the array, its axes and its name are given."""
    block = real(array[tuple(slice(first, last) if axis == "slice" else slice(None) for axis in axes)], name)
    absent = [axis for axis in _AXES if axis not in axes]
    order = [[*axes, *absent].index(axis) for axis in ("slice", "detector", "angle")]
    return block.reshape(*block.shape, *[1] * len(absent)).transpose(order)
