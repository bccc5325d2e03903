"""Reading parts of an array that is mapped from a file, without the whole file coming to count as memory in use."""

import math
import mmap
from typing import Any

import numpy as np

_PIECE_BYTES = 2**24


class Mapped:
    """It takes a tuple of slices, and gives a copy. The pages that were read are let go, a piece at a time."""

    def __init__(self, array: np.ndarray) -> None:
        self.shape, self.dtype, self.strides, self._array = array.shape, array.dtype, array.strides, array
        owner: object = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        self._map = owner if isinstance(owner, mmap.mmap) else None

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        part = np.asarray(self._array[index])
        if self._map is None or part.size <= 1:
            return part
        values = np.empty_like(part)
        self._copy(part, values)
        return values

    def _copy(self, part: np.ndarray, values: np.ndarray) -> None:
        spans = [abs(stride) * (length - 1) for stride, length in zip(part.strides, part.shape, strict=True)]
        if max(spans) > _PIECE_BYTES:
            for halves in zip(*(np.array_split(each, 2, np.argmax(spans)) for each in (part, values)), strict=True):
                self._copy(*halves)
        elif self._map is not None:
            values[...] = part
            self._map.madvise(mmap.MADV_DONTNEED)


def row_major_strides(array: Any) -> tuple[int, ...]:
    """The bytes from one place to the next along each axis, for an array with a `shape` and a `dtype`."""
    return tuple(array.dtype.itemsize * math.prod(array.shape[axis + 1 :]) for axis in range(len(array.shape)))
