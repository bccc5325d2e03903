"""A check on a MATLAB v5 file's structure. SciPy trusts each element's type, and a wrong one crashes the process."""

import math
import os
import struct
from collections.abc import Iterator
from typing import IO

from injflow.io.readers.streams import check_inflated

HEADER_BYTES = 128
MATRIX, COMPRESSED = 14, 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 5, 16, 17
COMPLEX = 0x800


def check_v5(file: IO[bytes]) -> None:
    file.seek(0)
    order = "<" if file.read(HEADER_BYTES).endswith(b"IM") else ">"
    variables = list(elements(file, order, HEADER_BYTES, file.seek(0, os.SEEK_END)))
    # SciPy would meet a checksum only after it had used the content.
    check_inflated(file, [(start, length) for kind, start, length in variables if kind == COMPRESSED])
    for kind, start, length in variables:
        if kind != COMPRESSED:
            _check_matrix(file, order, start, start + length)
    file.seek(0)


def elements(file: IO[bytes], order: str, place: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The type, start and length of each element's content, with the file standing at that start."""
    while place < end:
        file.seek(place)
        kind, length = struct.unpack(f"{order}II", file.read(8))
        if kind >> 16:
            # Four bytes or fewer share the eight with their type and length.
            kind, start, length, place = kind & 0xFFFF, place + 4, kind >> 16, place + 8
        else:
            start, place = place + 8, place + 8 + length + (0 if kind == COMPRESSED else -length % 8)
        if start + length > end:
            raise ValueError("a variable runs past its end")
        yield kind, file.seek(start), length


def _check_matrix(file: IO[bytes], order: str, start: int, end: int) -> None:
    if start == end:
        return
    parts = list(elements(file, order, start, end))
    file.seek(parts[0][1])
    (flags,) = struct.unpack(f"{order}I", file.read(4))
    array_class, nested = flags & 0xFF, [part for part in parts if part[0] not in _PLAIN_TYPES]
    if array_class in (_CELL, _STRUCT, _OBJECT):
        # SciPy sets memory aside for every cell before it reads one.
        file.seek(parts[1][1])
        cells = math.prod(struct.unpack(f"{order}{parts[1][2] // 4}I", file.read(parts[1][2])))
        sound = cells <= max(1, len(nested))
    else:
        expected = (6 if array_class == _SPARSE else 4) + bool(flags & COMPLEX)
        sound = array_class in (_FUNCTION, _OPAQUE) or (len(parts) == expected and parts[1][2] >= 8 and not nested)
    if not sound or any(kind != MATRIX for kind, _, _ in nested):
        raise ValueError("a variable's parts do not fit its class")
    for _, first, length in nested:
        _check_matrix(file, order, first, first + length)
