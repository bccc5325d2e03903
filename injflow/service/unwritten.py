"""Recognising a copy that reserved the file's whole size and then stopped, which leaves zeros at the end.

A whole scan can end in zeros too, where lines were not measured. But then the same lines are missing for every other
coil and image, so such runs also come earlier, or else the zeros are exactly the last lines of k-space.
"""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from injflow.io.importers.formats import open_arrays
from injflow.io.readers.damage import decoding
from injflow.io.readers.mapped import row_major_strides

_FEWEST_BYTES = 1024
"""Fewer zeros may be padding, or a few small numbers. A round number, not tuned."""
_ALIKE = 0.75
"""An earlier run of this share of their length accounts for the last zeros. A round number, not tuned."""
_STEP_BYTES = 64
"""Earlier runs of zeros are measured to this precision."""
_BLOCK_BYTES = 2**22


def unwritten_bytes(path: Path) -> int:
    """The length of the zeros at the file's end, if its content does not account for them, and otherwise 0.

    Raises `InputError` if they have taken a part of the file's structure.
    """
    with decoding("a scan"), path.open("rb") as file:
        size, written = file.seek(0, os.SEEK_END), _end_of_content(file)
        if size - written < _FEWEST_BYTES:
            return 0
        for start, stop, is_lines in (_cut_datasets if h5py.is_hdf5(path) else _cut_file)(path, written):
            zeros = stop - written
            if zeros >= _FEWEST_BYTES and not is_lines and not _has_zeros(file, start, written, _ALIKE * zeros):
                return size - written
    return 0


_Cut = tuple[int, int, bool]
"""Where the values that run into the zeros start and stop in the file, and whether the zeros are unmeasured lines."""


def _cut_file(path: Path, written: int) -> list[_Cut]:
    size = path.stat().st_size
    with open_arrays(path) as arrays:
        mapped = [array for array in arrays.values() if hasattr(array, "strides")]
        return [(0, size, any(_are_last_lines(array, array.strides, size - written) for array in mapped))]


def _cut_datasets(path: Path, written: int) -> list[_Cut]:
    """HDF5 pads its own structures with zeros, and a list of settings may be all zeros. Only images count."""
    cuts = []

    def visit(name: str, node: h5py.HLObject) -> None:
        if not isinstance(node, h5py.Dataset) or not node.size or node.is_virtual or node.external:
            return
        if node.dtype.hasobject:
            # Records of varying length, such as ISMRMRD's, lie elsewhere in the file. This raises if they are lost.
            node[(-1,) * node.ndim]
        elif node.ndim > 1:
            start, stop = _extent(node)
            if start < written < stop:
                cuts.append((start, stop, _are_last_lines(node, row_major_strides(node), stop - written)))

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return cuts


def _extent(dataset: h5py.Dataset) -> tuple[int, int]:
    """Where a dataset's values lie in its file, without what may only fill up the last chunk."""
    stored = dataset.id.get_storage_size()
    if dataset.chunks is None:
        start = dataset.id.get_offset()
        return (0, 0) if start is None else (start, start + stored)
    chunks: list[tuple[int, int]] = []
    dataset.id.chunk_iter(lambda chunk: chunks.append((chunk.byte_offset, chunk.size)))
    (start, _), (last, length) = min(chunks, default=(0, 0)), max(chunks, default=(0, 0))
    return start, last + length - min(length, max(0, stored - dataset.nbytes))


def _are_last_lines(array: Any, strides: Sequence[int], zeros: int) -> bool:
    """Whether that many bytes are whole lines of k-space for all coils, and under half, as with partial Fourier."""
    axes = [(stride, length) for stride, length in zip(strides, array.shape, strict=True) if length > 1]
    if array.dtype.kind != "c" or not axes:
        return False
    line_bytes, lines = max(axes)
    coils = math.prod(sorted(array.shape)[:-2])
    return 2 * coils <= lines and zeros % line_bytes < array.dtype.itemsize and 2 * (zeros // line_bytes) < lines


def _end_of_content(file: BinaryIO) -> int:
    """The place after the last byte that is not zero."""
    stop = file.seek(0, os.SEEK_END)
    while stop:
        start = file.seek(max(0, stop - _BLOCK_BYTES))
        if content := file.read(stop - start).rstrip(b"\0"):
            return start + len(content)
        stop = start
    return 0


def _has_zeros(file: BinaryIO, start: int, stop: int, length: float) -> bool:
    """Whether there is a run of that many zeros between the two places."""
    run = 0
    for place in range(file.seek(start), stop, _BLOCK_BYTES):
        block = file.read(min(_BLOCK_BYTES, stop - place))
        steps = np.frombuffer(block, np.uint8, len(block) - len(block) % _STEP_BYTES).reshape(-1, _STEP_BYTES)
        runs = np.diff(np.flatnonzero(steps.any(axis=1)), prepend=-1 - run, append=len(steps)) - 1
        if runs.max() * _STEP_BYTES >= length:
            return True
        run = runs[-1]
    return False
