"""Fully sampled raw MRI scans, from a file or a folder, to fine-tune or to calibrate on."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from injflow.core.errors import InputError, about
from injflow.core.settings import ImportSettings
from injflow.io.folders import files_under
from injflow.io.importers import Report, open_scan
from injflow.io.importers.coils import to_image
from injflow.io.importers.formats import open_arrays
from injflow.io.importers.kspace import likely_kspace
from injflow.io.importers.records import likely_records
from injflow.io.storage.measurement import load_measurements, measurement_layout
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.mri import Mri

_FULL = 0.75
"""The least share of k-space that a full scan has measured. An elliptical one has π/4."""


def raw_files(path: Path, variable: str | None) -> list[Path]:
    """The files at `path` that hold k-space, or MRI measurements that import made of it."""
    files = files_under(path) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() != ".hdr" and _holds_kspace(file, variable)]


def full_scans(files: list[Path], size: int | None, variable: str | None) -> Iterator[tuple[int, ScanBatch]]:
    """Each slice as a batch of one, after the number of its file."""
    for number, file in enumerate(files):
        with about(file):
            for scans in _slices(file, ImportSettings(size=size, variable=variable)):
                if not (isinstance(scans.operator, Mri) and scans.operator.estimated_maps):
                    raise InputError("only Cartesian MRI, as a scanner or import wrote it, can stand in for images.")
                if not _is_full(scans.operator.array.reshape(scans.y.shape[-2:]) != 0):
                    raise InputError("this scan is undersampled, so its image is not known. Give fully sampled scans.")
                yield number, scans


def combined_image(scans: ScanBatch) -> np.ndarray:
    """The complex image (1, H, W) of one full scan, with its coils combined by least squares."""
    assert isinstance(scans.operator, Mri) and scans.operator.coil_maps is not None
    views = to_image(scans.y[0, 0] + 1j * scans.y[0, 1])
    maps = scans.operator.coil_maps.reshape(views.shape)
    return ((maps.conj() * views).sum(0, keepdims=True) / np.square(np.abs(maps)).sum(0)).astype(np.complex64)


def _slices(file: Path, settings: ImportSettings) -> Iterator[ScanBatch]:
    if _is_imported(file):
        yield from (load_measurements(file, slice(row, row + 1)) for row in range(measurement_layout(file)[0]))
        return
    with open_scan(file, None, settings, Report()) as (found, _):
        yield from (piece.measured for piece in found.pieces)


def _is_full(mask: np.ndarray) -> bool:
    """Within the block that holds its samples, since a scanner may pad k-space with zeros."""
    rows, columns = np.nonzero(mask)
    return bool(mask.sum() >= _FULL * (np.ptp(rows) + 1) * (np.ptp(columns) + 1))


def _is_imported(file: Path) -> bool:
    if not h5py.is_hdf5(file):
        return False
    with h5py.File(file) as opened:
        return "operator" in opened and "estimated_maps" in opened["operator"].attrs


def _holds_kspace(file: Path, variable: str | None) -> bool:
    try:
        with open_arrays(file) as arrays:
            names = [variable] if variable and variable in arrays else likely_kspace(arrays)
            return _is_imported(file) or bool(likely_records(arrays)) or any(arrays[n].dtype.kind == "c" for n in names)
    except InputError:
        # It may be a picture, and the reader of images says what is wrong with it if it is not.
        return False
