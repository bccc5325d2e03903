"""Reading parts of an array that is mapped from a file, without the whole file coming to count as memory in use."""

import math
import mmap
import os
import weakref
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from injflow.core.errors import FileError, about, reading

_PIECE_BYTES = 2**22
_GAP_BYTES = 2**15
"""A longer stretch of unwanted bytes takes more time to read than a second read does."""


class Mapped:
    """It takes a tuple of slices, and gives a copy, which is made a piece at a time.

    To touch the map of a file that has been cut short kills the process. So where the file has a name, the map only
    says where the values lie, and they are read from the file. Scratch space has none, and is read through its map.
    """

    def __init__(self, array: np.ndarray) -> None:
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides
        self._array: Any = array
        self._whole: Any = array
        while isinstance(self._whole.base, np.ndarray):
            self._whole = self._whole.base
        self._path: Any = getattr(self._whole, "filename", None)
        if self._path:
            self._descriptor = os.open(self._path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        part = np.asarray(self._array[(*index, ...)])
        if not isinstance(self._whole.base, mmap.mmap) or not part.size:
            return part
        values = np.empty_like(part)
        self._copy(np.atleast_1d(part), np.atleast_1d(values))
        return values

    def _copy(self, part: np.ndarray, values: np.ndarray) -> None:
        spans = [abs(stride) * (length - 1) for stride, length in zip(part.strides, part.shape, strict=True)]
        axis = spans.index(max(spans))
        gap = abs(part.strides[axis]) - (sum(spans) - spans[axis])
        if spans[axis] > _PIECE_BYTES or (spans[axis] and gap > _GAP_BYTES):
            for halves in zip(np.array_split(part, 2, axis), np.array_split(values, 2, axis), strict=True):
                self._copy(*halves)
        elif self._path:
            values[...] = self._read(part)
        else:
            values[...] = part
            self._whole.base.madvise(mmap.MADV_DONTNEED)

    def _read(self, part: np.ndarray) -> np.ndarray:
        start, end = byte_bounds(part)
        with about(self._path), reading("an array"):
            content = os.pread(self._descriptor, end - start, self._whole.offset + start - self._whole.ctypes.data)
        if len(content) < end - start:
            raise FileError(f"{self._path} was cut short while it was read. Start the run again, once it is complete.")
        return np.ndarray(part.shape, part.dtype, content, part.ctypes.data - start, part.strides)


def row_major_strides(array: Any) -> tuple[int, ...]:
    """The bytes from one place to the next along each axis, for an array with a `shape` and a `dtype`."""
    return tuple(array.dtype.itemsize * math.prod(array.shape[axis + 1 :]) for axis in range(len(array.shape)))
