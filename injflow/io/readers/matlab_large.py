"""The large numeric variables of a MATLAB v5 file, left on disk. SciPy would read each whole, and several times."""

import math
import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from injflow.io.readers.mapped import Mapped
from injflow.io.readers.matlab_damage import COMPLEX, COMPRESSED, HEADER_BYTES, elements
from injflow.io.readers.scratch import collect

LARGE_BYTES = 2**24
_PIECE_BYTES = 2**22
_START_BYTES = 2**10
"""Enough for a variable's flags, shape and name."""
_CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_LOGICAL = 0x200


class LargeArray:
    """An array that is read only when it is sliced. The file holds its real part, and then any imaginary one."""

    def __init__(self, parts: list[Mapped], dtype: np.dtype) -> None:
        self._parts, self.shape, self.strides = parts, parts[0].shape, parts[0].strides
        self.dtype = dtype if len(parts) == 1 else np.result_type(dtype, np.complex64)

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        values = self._parts[0][index].astype(self.dtype)
        if len(self._parts) > 1:
            values.imag = self._parts[1][index]
        return values


def large_variables(file: IO[bytes]) -> dict[str, LargeArray]:
    """Those at the top level of a file that has passed `check_v5`. A compressed one is unpacked to scratch space."""
    file.seek(0)
    order = "<" if file.read(HEADER_BYTES).endswith(b"IM") else ">"
    found = {}
    for kind, start, length in elements(file, order, HEADER_BYTES, file.seek(0, os.SEEK_END)):
        file.seek(start if kind == COMPRESSED else start - 8)
        head = next(_inflated(file, length, _START_BYTES)) if kind == COMPRESSED else file.read(_START_BYTES)
        if (size := 8 + struct.unpack_from(f"{order}I", head, 4)[0]) < LARGE_BYTES:
            continue
        if (flags := struct.unpack_from(f"{order}I", head, 16)[0]) & 0xFF not in _CLASSES or flags & _LOGICAL:
            continue
        if kind == COMPRESSED:
            file.seek(start)
            pieces = (np.frombuffer(piece, np.uint8) for piece in _inflated(file, length, _PIECE_BYTES))
            content = collect(pieces, (size,), np.dtype(np.uint8))
        else:
            content = np.memmap(file, np.uint8, "r", start - 8, (size,))
        _, sides, name, *parts = _parts(content, order)
        sides, name = Mapped(sides)[()], Mapped(name)[()]
        if len(parts) != 1 + bool(flags & COMPLEX) or any(part.size != math.prod(sides.tolist()) for part in parts):
            raise ValueError("a variable's parts do not fit its class")
        shaped = [Mapped(part.reshape(sides, order="F")) for part in parts]
        found[name.tobytes().decode("latin1")] = LargeArray(shaped, np.dtype(_CLASSES[flags & 0xFF]))
    file.seek(0)
    return found


def _inflated(file: IO[bytes], length: int, most: int) -> Iterator[bytes]:
    """The next `length` bytes unpacked, `most` or fewer at a time."""
    stream = zlib.decompressobj()
    for first in range(0, length, most):
        packed = file.read(min(most, length - first))
        while packed:
            yield stream.decompress(packed, most)
            packed = stream.unconsumed_tail
    yield stream.flush()


def _parts(content: np.ndarray, order: str) -> Iterator[np.ndarray]:
    """Views of a variable's flags, shape, name and values, each in its stored type. Text counts as bytes."""
    place = 8
    while place < len(content):
        kind, length = struct.unpack_from(f"{order}II", Mapped(content[place : place + 8])[()].data)
        # Four bytes or fewer share the eight with their type and length.
        kind, start, length = (kind & 0xFFFF, place + 4, kind >> 16) if kind >> 16 else (kind, place + 8, length)
        yield content[start : start + length].view(order + _TYPES.get(kind, "u1"))
        place = start + length + -(start + length) % 8
