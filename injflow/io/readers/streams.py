"""Arrays that lie in a stream behind a short header: `.npy`, the members of `.npz`, and IDX."""

import gzip
import math
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, cast

import numpy as np

from injflow.core.errors import InputError, dimensions
from injflow.core.limits import check_unpacked
from injflow.io.readers.scratch import read_column_major, read_values

GZIP = b"\x1f\x8b"
_PACKED_BYTES = 2**14
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class StreamArray:
    """An array that is read only when its first axis is sliced."""

    def __init__(
        self, stream: IO[bytes], shape: tuple[int, ...], column_major: bool, dtype: np.dtype, length: int | None
    ) -> None:
        """`stream` stands at the first value. `length` is its size in bytes, where that is known."""
        self.shape, self.dtype = shape, dtype
        self._stream, self._start, self._column_major, self._length = stream, stream.tell(), column_major, length

    def check_length(self) -> None:
        if self._length is not None and self._length - self._start != math.prod(self.shape) * self.dtype.itemsize:
            raise InputError(
                f"it is truncated or damaged: it declares {dimensions(self.shape)} values "
                f"but has {self._length - self._start:,} bytes."
            )

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        if self._column_major or not index:
            return self._whole[index]
        first, last, _ = index[0].indices(self.shape[0])
        row = math.prod(self.shape[1:])
        self._stream.seek(self._start + first * row * self.dtype.itemsize)
        values = read_values(self._stream, (last - first) * row, self.dtype)
        # A compressed stream compares its checksum when it finds its end.
        if last == self.shape[0] and self._stream.read(1):
            raise ValueError("it has more values than it declares")
        return values.reshape(-1, *self.shape[1:])

    @cached_property
    def _whole(self) -> np.ndarray:
        self._stream.seek(self._start)
        if self._column_major:
            return read_column_major(self._stream, self.shape, self.dtype)
        return read_column_major(self._stream, self.shape[::-1], self.dtype).T


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and 1 <= start[3] <= 4


def open_stream(path: Path) -> IO[bytes]:
    """The file's content, through gzip if it is compressed."""
    with path.open("rb") as file:
        packed = file.read(2) == GZIP
    return cast(IO[bytes], gzip.open(path)) if packed else path.open("rb")


def check_inflated(file: IO[bytes], parts: Iterable[tuple[int, int]], window_bits: int = zlib.MAX_WBITS) -> None:
    """Unpack the deflated parts, each a start and a length, to test their checksums and `check_unpacked` their sum."""
    file_bytes, total = os.fstat(file.fileno()).st_size, 0
    for start, length in parts:
        stream = zlib.decompressobj(window_bits)
        file.seek(start)
        for first in range(0, length, _PACKED_BYTES):
            total += len(stream.decompress(file.read(min(_PACKED_BYTES, length - first))))
            check_unpacked((total,), 1, file_bytes, "what has been unpacked so far")


@contextmanager
def open_idx(path: Path) -> Iterator[dict[str, StreamArray]]:
    with open_stream(path) as stream:
        _, _, code, axes = stream.read(4)
        shape = tuple(read_values(stream, axes, np.dtype(">u4")).tolist())
        length = None if isinstance(stream, gzip.GzipFile) else path.stat().st_size
        yield {"images": StreamArray(stream, shape, False, np.dtype(_IDX_TYPES[code]), length)}


@contextmanager
def open_numpy(path: Path) -> Iterator[dict[str, StreamArray]]:
    with ExitStack() as opened:
        file = opened.enter_context(path.open("rb"))
        if file.peek(2).startswith(b"PK"):
            archive = opened.enter_context(zipfile.ZipFile(file))
            yield {
                member.filename.removesuffix(".npy"): _npy(opened.enter_context(archive.open(member)), member.file_size)
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }
        else:
            yield {"images": _npy(file, path.stat().st_size)}


def _npy(stream: IO[bytes], length: int) -> StreamArray:
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    return StreamArray(stream, *read_header(stream), length)
