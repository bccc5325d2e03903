"""Arrays that are too large for memory, kept in a temporary file that has no name and so cannot be left behind."""

import math
import shutil
import tempfile
from collections.abc import Iterable
from typing import IO

import numpy as np

from injflow.core.errors import InputError, dimensions

MEMORY_BYTES = 2**27
_PIECE_BYTES = 2**23


def collect(pieces: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The array whose values, in row-major order, are those of `pieces`. Above `MEMORY_BYTES` it is a `np.memmap`."""
    count = math.prod(shape)
    if count * dtype.itemsize <= MEMORY_BYTES:
        whole, filled = np.empty(count, dtype), 0
        for piece in pieces:
            whole[filled : filled + piece.size] = piece.reshape(-1)
            filled += piece.size
        _check_filled(filled, shape)
        return whole.reshape(shape)
    folder = tempfile.gettempdir()
    no_room = InputError(
        f"its {dimensions(shape)} values need {count * dtype.itemsize / 1e9:,.1f} GB in {folder}, which has no room.\n"
        "Set TMPDIR to a folder on a larger disk, or use a smaller --size."
    )
    if count * dtype.itemsize > shutil.disk_usage(folder).free:
        raise no_room
    # Written and then mapped: on a full disk, a write into a map would kill the process.
    with tempfile.TemporaryFile(buffering=0) as file:
        for piece in pieces:
            try:
                piece.tofile(file)
            except OSError:
                raise no_room from None
        _check_filled(file.tell() // dtype.itemsize, shape)
        return np.memmap(file, dtype, "r+", shape=shape)


def read_values(stream: IO[bytes], count: int, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)


def read_column_major(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The next array of a stream, for when its images do not lie one after another."""
    count, step = math.prod(shape), _PIECE_BYTES // dtype.itemsize
    pieces = (read_values(stream, min(step, count - first), dtype) for first in range(0, count, step))
    return collect(pieces, shape[::-1], dtype).T


def _check_filled(count: int, shape: tuple[int, ...]) -> None:
    if count != math.prod(shape):
        raise InputError(f"it is truncated or damaged: it declares {dimensions(shape)} values but has {count:,}.")
